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

function setState(text, level) {
  setText(element("state"), text);
  element("state").className = `pill ${level}`;
}

// A row's `level` is "warning" or "critical" if it is to stand out.
function setRows(id, rows) {
  const body = element(id);
  const headings = body.parentElement.tHead?.rows[0].cells;
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach((values, index) => {
    const row = body.rows[index] ?? body.insertRow();
    row.className = values.level ?? "";
    values.forEach((value, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      if (headings) cell.dataset.label = headings[column].textContent;
      setText(cell, String(value ?? "–"));
    });
  });
}

const marked = (level, values) => Object.assign(values, { level });

function scaledText(value, step, units) {
  while (value >= 999.5 && units.length > 1) {
    value /= step;
    units.shift();
  }
  return `${Number(value.toPrecision(3))} ${units[0]}`;
}

const rateText = (bits) => scaledText(bits, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);
const sizeText = (bytes) => scaledText(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);

const percentText = (value) => value === undefined ? null : `${value}%`;

function driveRow(d) {
  const h = d.health ?? {};
  const health = d.state !== "ready" ? d.state : h.warnings?.length ? h.description : d.health && "good";
  const temperature = typeof h.temperature_celsius === "number" ? `${h.temperature_celsius} °C` : null;
  return [
    d.name, d.serial, d.model, sizeText(d.size_bytes), health, temperature,
    percentText(h.used_percent), percentText(h.spare_percent), h.media_errors,
  ];
}

function poolRow(p) {
  const state = !p.up ? p.reason : p.save_error ? `cannot be saved: ${p.save_error}` : "in use";
  const figures = [sizeText(p.size_bytes), sizeText(p.free_bytes), p.volumes];
  return [p.name, p.source, state, ...figures.map((figure) => p.up ? figure : null)];
}

// `earlier` is the same export, `elapsed` seconds before.
function exportRow(e, earlier, elapsed) {
  const flags = [e.read_only ? "read-only" : "read-write", e.volatile && "volatile",
    !e.read_only && e.cache === "writeback" && "write-back", e.write_protected && "write-protected",
    e.reservation && "reserved"];
  const total = (it, key) => it.operations.read[key] + it.operations.write[key];
  const [count, bytes, time] = ["count", "bytes", "seconds"].map((key) => {
    return earlier && elapsed > 0 ? total(e, key) - total(earlier, key) : NaN;
  });
  const errors = Object.values(e.operations).reduce((sum, o) => sum + o.errors, 0);
  return [
    e.name, e.source, e.size_bytes && sizeText(e.size_bytes),
    e.up ? flags.filter(Boolean).join(", ") : `not served: ${e.reason}`,
    e.clients,
    count >= 0 ? Math.round(count / elapsed).toLocaleString() : null,
    bytes >= 0 ? `${sizeText(bytes / elapsed)}/s` : null,
    count > 0 ? scaledText(1e6 * time / count, 1000, ["µs", "ms", "s"]) : null,
    errors, e.refused,
  ];
}

const sessionRow = (s) => [
  s.id, s.export, s.transport, s.address, s.initiator, s.port, durationText(s.seconds),
  sizeText(s.read_bytes), sizeText(s.written_bytes),
];

function reservationRows(e) {
  const rows = e.registrations.map((r) => [e.name, r.registrant, r.key, r.holds ? e.reservation : null]);
  // RESERVE(6) needs no registration.
  return e.reservation && !e.registrations.some((r) => r.holds) ? [[e.name, null, null, e.reservation], ...rows] : rows;
}

function connectCommands(e, ip) {
  const portal = ip.includes(":") ? `[${ip}]` : ip;
  const nvme = (transport) => `nvme connect -t ${transport} -a ${ip} -s 4420 -n ${e.nqn}`;
  const iscsi = (iface) => ["-o new", "--login"].map((action) => {
    return `iscsiadm -m node -p ${portal} -T ${e.iqn}${iface} ${action}`;
  }).join("\n");
  const commands = {
    "nvme-rdma": nvme("rdma"), "nvme-tcp": nvme("tcp"), iser: iscsi(" -I iser"), iscsi: iscsi(""),
    nbd: `nbd-client ${ip} /dev/nbd0 -N ${e.name} -b ${e.block_bytes}`,
  };
  return Object.entries(commands).filter(([transport]) => e.via.split(",").includes(transport));
}

function showCommands(status) {
  const served = status.exports.filter((e) => e.up);
  const addresses = status.addresses.map((a) => a.ip).filter((ip) => !ip.startsWith("fe80:"));
  const [choice, host] = [element("choice"), location.hostname.replace(/[[\]]/g, "")];
  const names = served.map((e) => e.name);
  // An open list would close if it were replaced.
  if (String([...choice.options].map((option) => option.value)) !== String(names)) {
    const chosen = choice.value;
    choice.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }
  element("connect").hidden = !served.length || !addresses.length;
  element("forwarded").hidden = addresses.includes(host);
  if (element("connect").hidden) return;
  setRows("commands", connectCommands(served[choice.selectedIndex], addresses.includes(host) ? host : addresses[0]));
}

function showVerdict({ level, reasons }) {
  const count = reasons.length === 1 ? "One thing needs" : `${reasons.length} things need`;
  setState(level, level);
  Object.assign(element("verdict"), { hidden: false, className: `verdict ${level}` });
  setText(element("headline"), reasons.length ? `${count} attention` : "All is well");
  const worstFirst = reasons.toSorted((a, b) => a.severity.localeCompare(b.severity));
  setRows("reasons", worstFirst.map((r) => marked(r.severity, [r.text[0].toUpperCase() + r.text.slice(1)])));
}

function showStorage(status, earlier, levelOf) {
  const isAppliance = [status.drives, status.pools, status.exports].some((list) => list.length);
  document.querySelectorAll(".storage").forEach((section) => { section.hidden = !isAppliance; });
  const elapsed = status.uptime_seconds - earlier?.uptime_seconds;
  const before = (e) => earlier?.exports.find((old) => old.name === e.name && old.uuid === e.uuid);
  setRows("drives", status.drives.map((d) => marked(levelOf("drive", d.name), driveRow(d))));
  setRows("pools", status.pools.map((p) => marked(levelOf("pool", p.name), poolRow(p))));
  setRows("exports", status.exports.map((e) => marked(e.up ? null : "critical", exportRow(e, before(e), elapsed))));
  setRows("sessions", status.sessions.map(sessionRow));
  setRows("reservations", status.exports.flatMap(reservationRows));
  showCommands(status);
}

function portRow(p, link) {
  const errors = Object.entries(p.errors).filter(([, count]) => count > 0);
  const own = p.link ?? (link.port === p.port ? link : null);
  const use = !own ? "not in use" : own.up ? `up, LID ${own.lid}` : `down: ${own.reason}`;
  return [p.port, p.description, use, errors.map((pair) => pair.join(" ")).join(", ") || "none"];
}

function durationText(total) {
  const parts = [[total / 86400, "d"], [total / 3600 % 24, "h"], [total / 60 % 60, "min"]];
  while (parts.length && parts[0][0] < 1) parts.shift();
  parts.push([total % 60, "s"]);
  return parts.slice(0, 2).map(([count, unit]) => `${Math.floor(count)} ${unit}`).join(" ");
}

function show(status, earlier) {
  const { link } = status;
  // A program that serves this page from a `Source` of its own may know only of its link.
  const reasons = link.up ? [] : [{ severity: "critical", text: `the link is down: ${link.reason}` }];
  status.verdict ??= { level: link.up ? "healthy" : "critical", reasons };
  for (const list of ["drives", "pools", "sessions", "events"]) status[list] ??= [];
  const name = status.name ?? "bareib";
  document.title = name;
  setText(element("name"), name);
  const version = `bareib ${status.version}${status.commit ? ` (${status.commit})` : ""}`;
  const about = [version, status.card, `up ${durationText(status.uptime_seconds)}`];
  setText(element("about"), about.filter(Boolean).join(" · "));
  const levelOf = (kind, subject) => {
    return status.verdict.reasons.find((r) => r.kind === kind && r.subject === String(subject))?.severity;
  };
  showVerdict(status.verdict);
  showStorage(status, earlier, levelOf);
  setRows("ports", status.ports.map((p) => marked(levelOf("port", p.port), portRow(p, link))));
  setRows("events", status.events.toReversed().map((e) => {
    const time = e.time ? new Date(e.time).toLocaleString() : `at ${durationText(e.uptime_seconds)}`;
    return marked(e.severity, [time, e.text]);
  }));
  setRows("link", [
    ["IP addresses", status.addresses.map((a) => `${a.ip}/${a.prefix_length}`).join("\n") || null],
    ["Link address", link.link_address],
    ["Port", link.port],
    ["LID", link.lid],
    ["P_Key", link.up ? `0x${link.pkey.toString(16).padStart(4, "0")}` : null],
    ["Mode", status.mode],
    ["Datagram MTU", link.datagram_mtu],
  ]);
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
    setAlert("silence", "");
    show(status, last?.isStale ? null : last?.status);
    last = { status, at, time: new Date() };
  } else {
    if (last) last.isStale = true;
    const since = last ? ` What is shown is from ${last.time.toLocaleTimeString()}.` : "";
    setAlert("silence", `The node is not answering.${since} Still trying.`);
    setState("no answer", "critical");
  }
}

element("choice").addEventListener("change", () => showCommands(last.status));
refresh();
