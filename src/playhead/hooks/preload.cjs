// Node loads this before an agent's own code. It sends what fetch, undici, http, https and http2
// ask for to the session, by the rules of `routing.py`.
"use strict";

const UNTRUSTED = "x-playhead-untrusted";
const THIS_MACHINE = /^(localhost|127(\.\d+){3}|\[::1\]|0\.0\.0\.0)$/;
const WRAPPED = Symbol.for("playhead.wrapped");

// Set by the TypeScript client, whose replays share one process: it gives the caller's variables.
const CHOSEN = Symbol.for("playhead.variables");

// Before the standby, so that it sees the variables which that gives a child.
require("./chromium.cjs");
const unhooked = require("./unhooked.cjs");
const untrusted = new Set();
const inherited = sessionIn(process.env);
const standby = process.env.PLAYHEAD_CAPTURE_STANDBY && !inherited ? require("./standby.cjs").begin(sessionIn) : undefined;
const session = () => sessionIn(globalThis[CHOSEN]?.()) ?? inherited ?? standby?.whileOpen();

function sessionIn(variables) {
  const url = variables?.PLAYHEAD_CAPTURE_URL;
  if (!url) return undefined;
  const inTool = variables.PLAYHEAD_TOOL_URL ?? "";
  return {
    url,
    gateway: new URL(url),
    base: inTool.startsWith(`${url}/`) ? inTool : url,
    bypassed: (variables.PLAYHEAD_CAPTURE_BYPASSED ?? "").split(" "),
    watched: new RegExp(variables.PLAYHEAD_CAPTURE_WATCHED ?? "", "m"),
    python: variables.PLAYHEAD_CAPTURE_PYTHON,
  };
}

function isFree(url, { bypassed }) {
  const names = [url.hostname, url.host, "*"];
  return THIS_MACHINE.test(url.hostname) || names.some((name) => bypassed.includes(name));
}

// Where to send a request instead, and the headers to add. Undefined leaves it alone.
function route(origin, target, headers, proxy) {
  // A later block could not take over a model's WebSocket.
  const open = session() ?? (standby && isModelSocket(target, headers) && standby.whileSuiteRuns());
  if (!open) return undefined;
  const { gateway, base, watched } = open;
  const url = new URL(origin);
  const direct = { origin: url.origin, path: target, headers: {} };
  if (url.host === gateway.host) return proxy ? direct : undefined;
  if (untrusted.has(url.host)) return undefined;
  const isOurProxy = proxy && new URL(proxy).host === gateway.host;
  if (isFree(url, open)) {
    const path = target.split("?")[0];
    const lines = pairs(headers).map(([name, value]) => `${name.toLowerCase()}: ${value}`);
    if (!watched.test([`//${url.host}${path}`, path, ...lines].join("\n"))) {
      const isPlainLocal = THIS_MACHINE.test(url.hostname) && url.protocol === "http:";
      return isOurProxy && isPlainLocal ? direct : undefined;
    }
  }
  return {
    origin: gateway.origin,
    path: `${new URL(base).pathname}/via/${url.protocol.slice(0, -1)}/${url.host}${target}`,
    headers: proxy && !isOurProxy ? { "x-playhead-proxy": String(proxy) } : {},
  };
}

function sessionFor(url, headers) {
  const found = route(url.origin, url.pathname, headers);
  return found && `${found.origin}/${found.path.split("/")[1]}`;
}

function isModelSocket(target, headers) {
  const isUpgrade = pairs(headers).some(([name]) => /^upgrade$/i.test(name));
  return isUpgrade && /\/responses(\?|$)/.test(target);
}

function pairs(headers) {
  if (!headers) return [];
  if (!headers[Symbol.iterator]) return Object.entries(headers);
  const all = [...headers];
  return Array.isArray(all[0]) ? all : all.flatMap((name, at) => (at % 2 ? [] : [[name, all[at + 1]]]));
}

function movedHeaders(headers, found) {
  const moved = {};
  for (const [name, value] of pairs(headers)) {
    if (name.toLowerCase() === "proxy-authorization") continue;
    moved[name] = name in moved ? [moved[name], value].flat() : value;
  }
  return { ...moved, ...found.headers };
}

function setting(dispatcher, description) {
  const symbols = Object.getOwnPropertySymbols(dispatcher);
  return dispatcher[symbols.find((symbol) => symbol.description === description)];
}

// Each hop of a fetch is one dispatch, so redirects and the response's URL stay as they were.
function wrapDispatcher(Dispatcher, local) {
  if (!Dispatcher || Object.hasOwn(Dispatcher.prototype, WRAPPED)) return;
  const dispatch = Dispatcher.prototype.dispatch;
  Dispatcher.prototype[WRAPPED] = true;
  Dispatcher.prototype.dispatch = function (options, handler) {
    const own = setting(this, "options");
    const isTcp = !(own?.socketPath ?? own?.connect?.socketPath);
    const proxy = certificateIn(options.origin, own?.connect) ?? setting(this, "proxy agent options")?.uri;
    const found =
      this !== local &&
      isTcp &&
      options.origin &&
      options.path?.startsWith("/") &&
      route(options.origin, options.path, options.headers, proxy);
    if (!found) return dispatch.call(this, options, handler);
    const headers = movedHeaders(options.headers, found);
    return (local ?? this).dispatch({ ...options, ...found, headers }, handler);
  };
}

// Node has a copy of undici, and a bundle may have another, in which no class has kept its name.
// So an Agent is known by the text of one of its errors, when the first one is made.
function wrapAgents() {
  const EventEmitter = require("node:events");
  const init = EventEmitter.init;
  const seen = new WeakSet();
  EventEmitter.init = function () {
    let Kind = typeof this.dispatch === "function" && this.constructor;
    for (; Kind && !seen.has(Kind); Kind = Object.getPrototypeOf(Kind)) {
      seen.add(Kind);
      const source = typeof Kind === "function" ? Function.prototype.toString.call(Kind) : "";
      if (source.includes("opts.origin must be a non-empty")) wrapDispatcher(Kind, new Kind());
    }
    return init.apply(this, arguments);
  };
}

// What `route` takes for the proxy of a client that has a certificate.
function certificateIn(origin, ...settings) {
  const hasOne = settings.some((each) => each?.cert || each?.pfx);
  return hasOne && String(origin).startsWith("https:") ? "certificate:" : undefined;
}

function wrapFetch() {
  const fetch = globalThis.fetch;
  globalThis.fetch = async function (input, init) {
    const spare = input instanceof Request && input.body && !input.bodyUsed ? input.clone() : input;
    const response = await fetch(input, init);
    if (!response.headers.has(UNTRUSTED)) return response;
    const { host } = new URL(response.url);
    untrusted.add(host);
    // What came before a redirect has been sent, and must not be sent twice.
    try {
      return response.redirected ? response : await fetch(spare, init);
    } finally {
      if (response.headers.get(UNTRUSTED) === "once") untrusted.delete(host);
    }
  };
}

function wrapUndiciPackage() {
  const Module = require("node:module");
  const load = Module.prototype.load;
  Module.prototype.load = function (file) {
    const result = load.apply(this, arguments);
    if (/[\\/]undici[\\/]index\.js$/.test(file)) {
      const { Agent, ProxyAgent } = this.exports;
      wrapDispatcher(ProxyAgent, new Agent());
    }
    return result;
  };
}

function wrapHttp() {
  const http = require("node:http");
  const https = require("node:https");
  const plain = http.request;
  const agent = new http.Agent({ keepAlive: true });
  for (const [module, protocol] of [[http, "http:"], [https, "https:"]]) {
    const request = module.request;
    module.request = function (...given) {
      const callback = given.find((each) => typeof each === "function");
      const options = optionsOf(given);
      const [origin, target, proxy] = addressOf(options, options.protocol ?? protocol);
      const isUpgrade = pairs(options.headers).some(([name]) => /^upgrade$/i.test(name));
      const isTcp = !options.socketPath && (isUpgrade || !options.createConnection);
      const isRouted = isTcp && target.startsWith("/") && URL.canParse(origin);
      const socks = /^Socks/.test(options.agent?.constructor?.name) ? "socks:" : undefined;
      const way = certificateIn(origin, options, options.agent?.options) ?? socks ?? proxy;
      const found = isRouted && route(origin, target, options.headers, way);
      if (!found) return request.apply(this, given);
      const { method, auth, timeout, signal, maxHeaderSize } = options;
      const headers = movedHeaders(options.headers, found);
      const kept = { method, auth, timeout: timeout ?? options.agent?.options?.timeout, signal };
      const moved = plain(found.origin, { ...kept, maxHeaderSize, path: found.path, headers, agent }, callback);
      if (origin.startsWith("https:") || socks) {
        const alone = () => request(...given.filter((each) => each !== callback));
        sendAloneIfUntrusted(moved, new URL(origin).host, alone);
      }
      return moved;
    };
    module.get = (...given) => module.request(...given).end();
  }
}

function optionsOf([first, second]) {
  if (typeof first !== "string" && !(first instanceof URL)) return { ...first };
  const fromUrl = require("node:url").urlToHttpOptions(new URL(first));
  return { ...fromUrl, ...(typeof second === "object" ? second : {}) };
}

// The origin, the path with its query, and the proxy that the client would use.
function addressOf(options, protocol) {
  const name = options.hostname || options.host?.replace(/^([^:]*):\d+$/, "$1") || "localhost";
  const host = name.includes(":") && !name.includes("[") ? `[${name}]` : name;
  const reached = `${protocol}//${host}${options.port ? `:${options.port}` : ""}`;
  const path = options.path ?? "/";
  const whole = /^(https?:\/\/[^/?]+)\/?(.*)/.exec(path);
  if (!whole) return [reached, path, options.agent?.proxy?.href];
  const basic = pairs(options.headers).find(([each]) => /^proxy-authorization$/i.test(each));
  const user = basic ? `${encodeURI(Buffer.from(basic[1].split(" ")[1], "base64"))}@` : "";
  return [whole[1], `/${whole[2]}`, reached.replace("//", () => `//${user}`)];
}

function sendAloneIfUntrusted(moved, host, alone) {
  const { emit, write, end } = moved;
  const body = [];
  const keeping = (method) =>
    function (data, encoding) {
      if (data && typeof data !== "function") {
        body.push([data, typeof encoding === "string" ? encoding : undefined]);
      }
      return method.apply(this, arguments);
    };
  moved.write = keeping(write);
  moved.end = keeping(end);
  moved.emit = function (event, response) {
    if (event !== "response" || !response.headers[UNTRUSTED]) return emit.apply(this, arguments);
    if (response.headers[UNTRUSTED] !== "once") untrusted.add(host);
    response.resume();
    const again = alone();
    moved.emit = () => true;
    for (const name of ["response", "error", "timeout", "close"]) {
      again.on(name, (value) => emit.call(moved, name, value));
    }
    for (const [name, value] of Object.entries(moved.getHeaders())) {
      if (name !== "host" && name !== "x-playhead-proxy") again.setHeader(name, value);
    }
    for (const piece of body) again.write(...piece);
    again.end();
    return true;
  };
}

// The AWS SDK calls Bedrock over HTTP/2, which the session does not speak. So a server in this
// process takes each stream, and asks for the same over HTTP/1.1. gRPC makes its own connections.
function wrapHttp2(http2) {
  const connect = http2.connect;
  http2.connect = function (authority, ...rest) {
    const options = rest.find((each) => typeof each === "object") ?? {};
    const url = URL.canParse(authority) && new URL(authority);
    const isWatched = url && /^bedrock/.test(url.hostname);
    const open = session();
    if (!url || !open || options.createConnection || (isFree(url, open) && !isWatched)) {
      const client = connect.call(this, authority, ...rest);
      return url ? unhooked.watchStreams(client, url, sessionFor) : client;
    }
    const { Duplex, PassThrough } = require("node:stream");
    const [up, down] = [new PassThrough(), new PassThrough()];
    const side = (readable, writable) => Duplex.from({ readable, writable }).on("error", () => {});
    const server = http2.createServer((request, response) => bridge(url, options, request, response));
    server.emit("connection", side(up, down));
    const listener = rest.find((each) => typeof each === "function");
    return connect(authority, { ...options, createConnection: () => side(down, up) }, listener);
  };
}

function bridge(url, { ca, rejectUnauthorized }, request, response) {
  const forOneHop = /^(:|(connection|keep-alive|transfer-encoding|upgrade|te)$)/;
  const kept = (headers) => Object.fromEntries(pairs(headers).filter(([name]) => !forOneHop.test(name)));
  const { method, url: path } = request;
  const options = { method, path, headers: kept(request.headers), ca, rejectUnauthorized };
  const asked = require(`node:${url.protocol.slice(0, -1)}`).request(url.origin, options, (answer) => {
    response.writeHead(answer.statusCode, kept(answer.headers));
    answer.on("error", (error) => response.destroy(error)).pipe(response);
  });
  response.on("close", () => response.writableEnded || asked.destroy());
  request.pipe(asked.on("error", (error) => response.destroy(error)));
}

if ((inherited || standby || globalThis[CHOSEN]) && !globalThis[WRAPPED]) {
  globalThis[WRAPPED] = true;
  if (globalThis.fetch) wrapFetch();
  wrapAgents();
  wrapUndiciPackage();
  wrapHttp();
  wrapHttp2(require("node:http2"));
  unhooked.watchSockets(session, sessionFor);
  require("./mcp_stdio.cjs").wrap(session);
  if (process.env.PLAYHEAD_CAPTURE_UNCAUGHT) require("./uncaught.cjs").report(process.env.PLAYHEAD_CAPTURE_UNCAUGHT);
  require("node:module").syncBuiltinESMExports();
}
