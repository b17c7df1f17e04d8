"""Each HTTP client asks the shop for a refund, in a block or as a script in a Python of its own."""

import asyncio
import json
import ssl
import sys
import urllib.request
from http.client import HTTPSConnection
from urllib.parse import urlsplit

BODY = b'{"order": 7}'


def with_urllib(url, authority):
    context = ssl.create_default_context(cafile=authority)
    handlers = urllib.request.HTTPSHandler(context=context), urllib.request.HTTPCookieProcessor()
    with urllib.request.build_opener(*handlers).open(url, BODY) as response:
        return response.url, response.read().decode()


def with_http_client(url, authority):
    context = ssl.create_default_context(cafile=authority)
    connection = HTTPSConnection(urlsplit(url).netloc, context=context)
    connection.request("POST", "/refund", BODY)
    connection.getresponse().read()
    connection.request("GET", "/receipt", headers={"cookie": "theme=dark"})
    text = connection.getresponse().read().decode()
    connection.close()
    return url.replace("refund", "receipt"), text


def with_urllib3(url, authority):
    import urllib3

    with urllib3.PoolManager(ca_certs=authority) as pools:
        response = pools.request("POST", url, body=BODY)
    return urllib.parse.urljoin(url, response.url), response.data.decode()


def with_requests(url, authority):
    import requests

    response = requests.post(url, BODY, verify=authority)
    return response.url, response.text


def with_httpx(url, authority):
    import httpx

    transport = httpx.HTTPTransport(verify=ssl.create_default_context(cafile=authority))
    with httpx.Client(transport=transport, follow_redirects=True) as client:
        response = client.post(url, content=BODY)
    return str(response.url), response.text


async def with_httpx2(url, authority):
    import httpx2

    context = ssl.create_default_context(cafile=authority)
    async with httpx2.AsyncClient(verify=context, follow_redirects=True) as client:
        response = await client.post(url, content=BODY)
    return str(response.url), response.text


async def with_aiohttp(url, authority):
    import aiohttp

    context, jar = ssl.create_default_context(cafile=authority), aiohttp.CookieJar(unsafe=True)
    async with (
        aiohttp.ClientSession(cookie_jar=jar, raise_for_status=True) as session,
        session.post(url, data=BODY, ssl=context) as response,
    ):
        return str(response.url), await response.text()


NAMES = [name.removeprefix("with_") for name in dir() if name.startswith("with_")]


def refund(name, url, authority):
    got = globals()[f"with_{name}"](f"{url}/refund", str(authority))
    return list(asyncio.run(got) if asyncio.iscoroutine(got) else got)


if __name__ == "__main__":
    url, authority, *names = sys.argv[1:]
    print(json.dumps([refund(name, url, authority) for name in names]))
