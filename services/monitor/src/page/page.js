"use strict";

const PAUSE_MS = 1000;
const TIMEOUT_MS = 4000;
// The width of the plot's viewBox.
const PLOT_SECONDS = 120;

const element = (id) => document.getElementById(id);
const seconds = () => performance.now() / 1000;

// The last answer, and when it came.
let last = null;
// Rates in bits a second, each over the time from `from` to `to`.
let samples = [];

// Text that has not changed is left alone, so that a selection in it survives.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setAlert(id, text) {
  element(id).hidden = !text;
  setText(element(id), text);
}

function setState(text, isGood) {
  setText(element("state"), text);
  element("state").className = isGood ? "pill good" : "pill bad";
}

function setRows(id, rows) {
  const body = element(id);
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((values, index) => {
    const row = body.rows[index] ?? body.insertRow();
    values.forEach((value, column) => {
      setText(row.cells[column] ?? row.insertCell(), String(value ?? "–"));
    });
  });
}

function scaledText(value, step, units) {
  while (value >= 999.5 && units.length > 1) {
    value /= step;
    units.shift();
  }
  return `${Number(value.toPrecision(3))} ${units[0]}`;
}

const rateText = (bits) => scaledText(bits, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);
const sizeText = (bytes) => scaledText(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);

function exportRow(e) {
  const { read, write, flush } = e.operations;
  const flags = [e.read_only ? "read-only" : "read-write", e.volatile && "volatile",
    !e.read_only && e.cache === "writeback" && "write-back", e.write_protected && "write-protected",
    e.reservation && `reserved: ${e.reservation}`];
  const mean = (o) => o.count ? scaledText(1e6 * o.seconds / o.count, 1000, ["µs", "ms", "s"]) : null;
  const errors = Object.values(e.operations).reduce((sum, o) => sum + o.errors, 0);
  return [
    e.name, e.source, e.size_bytes && sizeText(e.size_bytes),
    e.up ? flags.filter(Boolean).join(", ") : `not served: ${e.reason}`,
    e.clients, read.count.toLocaleString(), mean(read), write.count.toLocaleString(), mean(write),
    flush.count.toLocaleString(), errors, e.refused,
  ];
}

function portRow(p, link) {
  const errors = Object.entries(p.errors).filter(([, count]) => count > 0);
  const own = p.link ?? (link.port === p.port ? link : null);
  const use = !own ? "not in use" : own.up ? `up, LID ${own.lid}` : `down: ${own.reason}`;
  return [p.port, p.description, use, errors.map((pair) => pair.join(" ")).join(", ") || "none"];
}

// A port that is not in use may well have no cable.
function portTrouble(p) {
  if (p.link && !p.link.up) return `The link of port ${p.port} is down: ${p.link.reason}.`;
  return p.state === "silent" ? `Port ${p.port} is ${p.description}.` : null;
}

function durationText(total) {
  const parts = [[total / 86400, "d"], [total / 3600 % 24, "h"], [total / 60 % 60, "min"]];
  while (parts.length && parts[0][0] < 1) parts.shift();
  parts.push([total % 60, "s"]);
  return parts.slice(0, 2).map(([count, unit]) => `${Math.floor(count)} ${unit}`).join(" ");
}

function show(status) {
  const { link } = status;
  const name = status.name ?? "bareib";
  document.title = name;
  setText(element("name"), name);
  const about = [`bareib ${status.version}`, status.card, `up ${durationText(status.uptime_seconds)}`];
  setText(element("about"), about.filter(Boolean).join(" · "));
  const trouble = status.ports.map(portTrouble).filter(Boolean).join(" ");
  setState(!link.up ? "link down" : trouble ? "port down" : "link up", link.up && !trouble);
  setAlert("reason", link.up ? trouble : `The link is down: ${link.reason}.`);
  setRows("ports", status.ports.map((p) => portRow(p, link)));
  setRows("link", [
    ["IP addresses", status.addresses.map((a) => `${a.ip}/${a.prefix_length}`).join("\n") || null],
    ["Link address", link.link_address],
    ["Port", link.port],
    ["LID", link.lid],
    ["P_Key", link.up ? `0x${link.pkey.toString(16).padStart(4, "0")}` : null],
    ["Mode", status.mode],
    ["Datagram MTU", link.datagram_mtu],
  ]);
  element("storage").hidden = status.exports.length === 0;
  setRows("exports", status.exports.map(exportRow));
  setRows("gauges", Object.entries(status.gauges));
  setRows("drops", status.drops.map((d) => [d.name, d.count.toLocaleString(), d.description]));
  const order = new Intl.Collator("en", { numeric: true });
  setRows("neighbours", status.neighbours.sort((a, b) => order.compare(a.ip, b.ip)).map((n) => {
    const mode = n.connected ? "connected" : n.lid === null ? null : "datagram";
    return [n.ip, n.state, n.lid, mode, n.mtu, n.link_address];
  }));
}

// Rates go by the node's clock, which a slow answer does not disturb.
function measure(status, at) {
  if (!last || last.isStale) return null;
  const elapsed = status.uptime_seconds - last.status.uptime_seconds;
  const rate = (name) => 8 * (status.counters[name] - last.status.counters[name]) / elapsed;
  const sample = { from: last.at, to: at, rx: rate("rx_bytes"), tx: rate("tx_bytes") };
  // After a reboot everything starts again from zero.
  return elapsed > 0 && sample.rx >= 0 && sample.tx >= 0 ? sample : null;
}

function plot(newest) {
  const start = seconds() - PLOT_SECONDS;
  if (newest) samples.push(newest);
  samples = samples.filter((sample) => sample.to > start);
  const peak = Math.max(1000, ...samples.flatMap((sample) => [sample.rx, sample.tx]));
  const decade = 10 ** Math.floor(Math.log10(peak));
  const top = decade * [1, 2, 3, 4, 6, 8, 10].find((step) => step * decade >= peak);
  setText(element("top"), rateText(top));
  setText(element("middle"), rateText(top / 2));
  for (const way of ["rx", "tx"]) {
    setText(element(`${way}-rate`), newest ? rateText(newest[way]) : "–");
    const strokes = samples.map((sample, index) => {
      const point = (at) => `${Math.max(0, at - start)} ${100 - 100 * sample[way] / top}`;
      const followsGap = samples[index - 1]?.to !== sample.from;
      return `${followsGap ? `M${point(sample.from)}` : ""}L${point(sample.to)}`;
    });
    element(`${way}-line`).setAttribute("d", strokes.join(""));
  }
}

async function fetchStatus() {
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function refresh() {
  const status = await fetchStatus();
  const at = seconds();
  setTimeout(refresh, PAUSE_MS);
  document.body.classList.toggle("stale", !status);
  plot(status && measure(status, at));
  if (status) {
    last = { status, at, time: new Date() };
    setAlert("silence", "");
    show(status);
  } else {
    if (last) last.isStale = true;
    const since = last ? ` What is shown is from ${last.time.toLocaleTimeString()}.` : "";
    setAlert("silence", `The node is not answering.${since} Still trying.`);
    setState("no answer", false);
  }
}

refresh();
