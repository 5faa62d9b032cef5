// Elements, numbers and colours. Names come from the model, so they only ever become text nodes.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, children);
const dot = (tone) => html("i", { class: "dot", style: `--tone:${tone}` });

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const sum = (rows, key) => rows.reduce((total, row) => total + (row[key] ?? 0), 0);
const largest = (rows, key) => rows.reduce((most, row) => Math.max(most, row[key] ?? 0), 0);
const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function count(number) {
  const power = clamp(Math.floor(Math.log10(number * 1.0005) / 3), 0, 4);
  return number ? compact.format(number / 1000 ** power) + ["", "k", "M", "G", "T"][power] : "";
}

function duration(ms) {
  if (ms === null) return "";
  return ms < 1 ? `${(ms * 1000).toFixed(1)} µs` : `${ms.toFixed(2)} ms`;
}

const GREY = "#8a94a6";
const TONES = new Map(Object.entries({
  fp32: "#3f7fe8", fp64: "#2a4fa8", fp16: "#1fa971", bf16: "#15a3b8", int8: "#a35fe0", fp8: "#d9559f",
  native: "#1fa971", lowered: "#e09a1a", unsupported: "#e0434a", fused: "#a35fe0",
}));
const toneOf = (category) => TONES.get(category) ?? GREY;

// From yellow through orange to red; grey for nothing at all.
function heat(share) {
  const stops = [[236, 214, 110], [242, 140, 48], [208, 32, 56]];
  const place = share * 2, lower = Math.min(1, Math.floor(place));
  const mixed = stops[lower].map((c, i) => Math.round(c + (stops[lower + 1][i] - c) * (place - lower)));
  return share ? `rgb(${mixed})` : GREY;
}

// A colouring gives each row a tone, a figure for its box and a weight for the ribbon, from 0 to 1.
function byCategory(rows, categoryOf) {
  const counts = new Map();
  for (const category of rows.map(categoryOf)) counts.set(category, (counts.get(category) ?? 0) + 1);
  return {
    tone: (row) => toneOf(categoryOf(row)),
    figure: (row) => row.precision,
    weight: () => 1,
    legend: [...counts].sort((a, b) => b[1] - a[1]).map(([name, n]) => [toneOf(name), name, `${n}`]),
  };
}

// The scale of times ends at five times the median, or one giant would leave the rest one colour.
function byAmount(rows, key, format) {
  const amounts = rows.map((row) => row[key]).filter(Boolean).sort((a, b) => a - b);
  const most = amounts.at(-1), top = key === "ms" ? Math.min(most, 5 * amounts[amounts.length >> 1]) : most;
  return {
    tone: (row) => heat(Math.min(1, (row[key] ?? 0) / top)),
    figure: (row) => format(row[key]),
    weight: (row) => (row[key] ?? 0) / most,
    legend: [[heat(1), format(top), top < most ? "or more" : ""], [heat(0.5), format(top / 2), ""], [heat(0), "0", ""]],
  };
}

function colouringsFor(rows) {
  const offered = {
    Time: largest(rows, "ms") && byAmount(rows, "ms", duration),
    Precision: byCategory(rows, (row) => row.precision),
    Fusion: rows.some((row) => row.isFused) && byCategory(rows, (row) => (row.isFused ? "fused" : "single")),
    Support: rows.some((row) => row.support) && byCategory(rows, (row) => row.support ?? "not asked"),
    FLOPs: largest(rows, "flops") && byAmount(rows, "flops", count),
  };
  return new Map(Object.entries(offered).filter(([, colouring]) => colouring));
}
