// Each of Node's HTTP clients posts to the URL that it is given.
import { connect } from "node:http2";
import { request as plain } from "node:http";
import { request as secure } from "node:https";
import { text } from "node:stream/consumers";

const [url, ...names] = process.argv.slice(2);
const clients = {
  async fetch() {
    const response = await fetch(url, { method: "POST", body: "fetch" });
    return [response.url, await response.text()];
  },
  request: () =>
    new Promise((resolve, reject) => {
      const request = url.startsWith("https") ? secure : plain;
      const options = { method: "POST", headers: { "content-length": 7 } };
      request(url, options, (response) => resolve(text(response))).on("error", reject).end("request");
    }),
  async http2() {
    const { origin, pathname } = new URL(url);
    const session = connect(origin);
    const stream = session.request({ ":method": "POST", ":path": pathname });
    const answer = await text(stream.end("http2"));
    session.close();
    return answer;
  },
};
for (const name of names) console.log(JSON.stringify(await clients[name]()));
