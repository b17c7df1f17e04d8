"""An outside HTTP request in the form that is compared, and whether it only reads."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import SplitResult, parse_qsl

from playhead.model.records import OutsideRequest
from playhead.model.values import Json, JsonObject, parse
from playhead.secrets.masker import Masker
from playhead.secrets.outside import without_signature

_READS = ("GET", "HEAD", "OPTIONS")
_LONGEST_TEXT = 1024 * 1024
# Matched against the host and the path.
_READING_POSTS = re.compile(
    "|".join(
        [
            r"api\.tavily\.com/(search|extract)",
            r"api\.exa\.ai/(search|contents|findSimilar)",
            r"google\.serper\.dev/\w+",
            r"(html|lite)\.duckduckgo\.com/\w*",
            r"duckduckgo\.com",
            r"api\.perplexity\.ai/search",
            r"api\.firecrawl\.dev/v\d/search",
            r"api\.notion\.com/v1/(search|(databases|data_sources)/[^/]+/query)",
            r"[^/]+\.pinecone\.io/(query|describe_index_stats|records/namespaces/[^/]+/search)",
            r"[^/]+\.algolia(net\.com|\.net)/1/indexes/[^/]+/quer(y|ies)",
            r"[^/]+\.search\.windows\.net/indexes.*/docs/search(\.post\.search)?",
            # Qdrant, Chroma, Milvus, Meilisearch, Elasticsearch and git, which run on any host.
            r".*/collections/[^/]+/points/(search|query|scroll|recommend|count)(/batch|/groups)?",
            r".*/api/v\d/(.*/)?collections/[^/]+/(query|get)",
            r".*/v2/vectordb/entities/(search|query|get|hybrid_search)",
            r".*/indexes/[^/]+/search",
            r".*/_(search|msearch|count|mget)",
            r".*/git-upload-pack",
        ]
    )
)
_GRAPHQL_QUERY = re.compile(r"(?:\s++|#.*+)*+(query\b[^{]*|fragment\b[^{]*|)\{")


def outside_request(
    method: str, url: SplitResult, content_type: str, data: bytes, masker: Masker
) -> OutsideRequest:
    body = _parsed(content_type, data) if data else None
    query = without_signature(_fields(parse_qsl(url.query, True)), masker) if url.query else {}
    reads = method in _READS or (method == "POST" and _only_reads(url, body))
    address = f"{url.scheme}://{url.netloc}{url.path or '/'}"
    return OutsideRequest("http", url.netloc, method, address, query, body, not reads)


def _only_reads(url: SplitResult, body: Json) -> bool:
    place = f"{url.hostname}{url.path}".rstrip("/")
    if _READING_POSTS.fullmatch(place):
        return True
    batch = body if isinstance(body, list) and body else [body]
    queries = [each.get("query") if isinstance(each, dict) else None for each in batch]
    return all(
        isinstance(query, str)
        and (found := _GRAPHQL_QUERY.match(query))
        and (found[1] or "graphql" in place)
        and not re.search(r"\b(mutation|subscription)\b", query)
        for query in queries
    )


def _parsed(content_type: str, data: bytes) -> Json:
    if boundary := re.search(r'multipart/.*boundary="?([^";]+)', content_type):
        return _parts(data, boundary[1].encode("latin-1"))
    with suppress(ValueError, RecursionError):
        # curl calls every body a form, JSON too.
        if data.lstrip()[:1] in b"{[":
            return parse(data, exact=True)
    with suppress(ValueError):
        if "x-www-form-urlencoded" in content_type:
            return _fields(parse_qsl(data.decode(), True, errors="strict"))
    return _content(data)


def _content(data: bytes) -> Json:
    """A request is never sent again, so an upload need only be recognised."""
    with suppress(UnicodeDecodeError):
        if len(data) <= _LONGEST_TEXT:
            return data.decode()
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _parts(data: bytes, boundary: bytes) -> JsonObject:
    """The boundary is random."""
    parts = []
    for part in (b"\r\n" + data).split(b"\r\n--" + boundary)[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        text = head.decode(errors="replace")
        name, file = (re.search(rf'\b{key}="([^"]*)"', text) for key in ("name", "filename"))
        value = {"file": file[1], "content": _content(content)} if file else _content(content)
        parts.append((name[1] if name else "", value))
    return _fields(parts)


def _fields(pairs: Iterable[tuple[str, Json]]) -> JsonObject:
    values: dict[str, list[Json]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}
