// Asks the session before a request leaves that no hook has moved. `unhooked.py` has the rules.
"use strict";

const REFUSED = 409;
const ENDED = "This call was not sent: its recording or replay has ended.";
const REQUEST = /^([A-Z]{3,10}) (\S+) HTTP\/1\.|^(GET|HEAD|POST|PUT|PATCH|DELETE)(?: (\/\S*)? ?)?$/;
const PART_OF_METHOD = /^[A-Z]{1,7}$/;
const TUNNEL = /^(CONNECT \S+ HTTP\/|\x04\x01|\x05[\x01-\x09][\x00-\x09]+$)/;
const TUNNEL_WRITES = 8;
const HEAD_BYTES = 16384;
const PATIENCE_MS = 60_000;
const WATCH = Symbol("playhead.watch");

// The addresses that a client has asked for a tunnel.
const proxies = new Set();
let asker;

// A write cannot wait for the event loop, so another thread asks.
function ask(url, question) {
  const { Worker, MessageChannel, receiveMessageOnPort } = require("node:worker_threads");
  if (!asker) {
    const { port1, port2 } = new MessageChannel();
    const done = new Int32Array(new SharedArrayBuffer(4));
    const options = { workerData: { port: port2, done }, transferList: [port2], env: {}, execArgv: [] };
    new Worker(`(${answerQuestions})()`, { ...options, eval: true }).unref();
    asker = { port: port1, done };
  }
  Atomics.store(asker.done, 0, 0);
  asker.port.postMessage([url, JSON.stringify({ ...question, hooked: "fetch, http or https" })]);
  if (Atomics.wait(asker.done, 0, 0, PATIENCE_MS) !== "timed-out") return receiveMessageOnPort(asker.port).message;
  asker = undefined;
  return [0, ""];
}

function answerQuestions() {
  const { port, done } = require("node:worker_threads").workerData;
  const { text } = require("node:stream/consumers");
  port.on("message", async ([url, body]) => {
    const answer = new Promise((resolve, reject) => {
      require("node:http").request(url, { method: "POST", agent: false }, resolve).on("error", reject).end(body);
    });
    port.postMessage(await answer.then(async (it) => [it.statusCode, await text(it)]).catch(() => [0, ""]));
    Atomics.store(done, 0, 1);
    Atomics.notify(done, 0);
  });
}

// `sessionFor` gives the URL of the session to which a hook would send this request.
function refusalOf({ method, url, headers }, peer, sessionFor) {
  const session = sessionFor(url, headers);
  if (!session || session.startsWith(`http://${peer}/`)) return undefined;
  const [status, answer] = ask(`${session}/unhooked`, { method, url: url.href, headers, peer });
  if (status === 200) return undefined;
  return Object.assign(new Error(status === REFUSED ? answer : ENDED), { code: "ECONNREFUSED" });
}

const bracketed = (host) => (host.includes(":") ? `[${host}]` : host);
const peerOf = (socket) => `${bracketed(socket.remoteAddress.replace(/^::ffff:|%.*/g, ""))}:${socket.remotePort}`;

function requestIn(head, socket, peer) {
  const line = REQUEST.exec(head);
  if (!line) return undefined;
  const lines = head.split("\r\n\r\n")[0].split("\n").slice(1);
  const pairs = lines.map((each) => /^([^:]*):?(.*)/.exec(each));
  const headers = Object.fromEntries(pairs.map(([, name, value]) => [name.toLowerCase(), value.trim()]));
  const isLocal = socket.remoteAddress === socket.localAddress || /^127\./.test(peer);
  const name = socket._host ?? socket._parent?._host ?? socket.servername;
  let host = name ? `${bracketed(name)}:${socket.remotePort}` : peer;
  if (isLocal && name !== "localhost" && !/^(127\.|\[::1\])/.test(host)) host = `127.0.0.1:${socket.remotePort}`;
  if (proxies.has(peer)) host = headers.host ?? host;
  const scheme = socket.encrypted ? "https" : "http";
  const target = line[2] ?? line[4] ?? "/";
  const whole = /^https?:/.test(target) ? target : `${scheme}://${host}/${target.replace(/^\//, "")}`;
  return { method: line[1] ?? line[3], url: new URL(URL.canParse(whole) ? whole : `${scheme}://${peer}`), headers };
}

function headOf(data, encoding) {
  if (typeof data !== "string") return Buffer.from(data.subarray(0, HEAD_BYTES)).toString("latin1");
  return Buffer.from(data.slice(0, HEAD_BYTES), encoding).toString("latin1");
}

// Every write of a `net` or `tls` socket comes here, before TLS hides it.
exports.watchSockets = function (session, sessionFor) {
  const { prototype } = require("node:net").Socket;
  const write = prototype._writeGeneric;

  function refusalOfWrite(socket, written) {
    const peer = peerOf(socket);
    const watch = (socket[WATCH] ??= { patience: 0, begun: "" });
    const head = watch.begun + written;
    watch.begun = PART_OF_METHOD.test(head) ? head : "";
    let request;
    if (watch.lasting) {
      request = /^[\x88-\x8a]/.test(head) ? undefined : watch.lasting;
    } else if (!watch.isHttp && TUNNEL.test(head)) {
      proxies.add(peer);
      watch.patience = TUNNEL_WRITES;
    } else if ((request = requestIn(head, socket, peer))) {
      watch.isHttp = true;
      if (/^websocket$/i.test(request.headers.upgrade)) watch.lasting = request;
    }
    if (!watch.isHttp && !watch.begun && --watch.patience <= 0) socket[WATCH] = false;
    return request && refusalOf(request, peer, sessionFor);
  }

  prototype._writeGeneric = function (isMany, data, encoding, callback) {
    // One that is still connecting comes here again.
    if (this[WATCH] === false || this.connecting) return write.apply(this, arguments);
    if (!this.remoteAddress || peerOf(this) === session()?.gateway.host) {
      this[WATCH] = false;
      return write.apply(this, arguments);
    }
    const pieces = isMany ? data.slice(0, 64) : [{ chunk: data, encoding }];
    const head = pieces.map((each) => headOf(each.chunk, each.encoding)).join("");
    const refusal = head && refusalOfWrite(this, head);
    return refusal ? callback(refusal) : write.apply(this, arguments);
  };
};

// HTTP/2 writes in native code.
exports.watchStreams = function (client, origin, sessionFor) {
  const { request } = client;
  client.request = function (given) {
    const headers = Object.fromEntries(Object.entries(given ?? {}).map(([name, value]) => [name.toLowerCase(), String(value)]));
    const url = new URL(`${origin.origin}/${headers[":path"]?.slice(1) ?? ""}`);
    const refusal = refusalOf({ method: headers[":method"] ?? "GET", url, headers }, origin.host, sessionFor);
    if (refusal) throw refusal;
    return request.apply(this, arguments);
  };
  return client;
};
