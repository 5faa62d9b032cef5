// All that is known about the chosen layer.

function showDetails(row, page) {
  byId("overview").hidden = Boolean(row);
  byId("details").hidden = !row;
  byId("panel").scrollTop = 0;
  if (!row) return;
  const link = (other) => [
    html("button", { onclick: () => page.choose(other) }, other.name), " ", html("small", {}, other.op),
  ];
  const tensor = (port) => [`${port.dtype} ${port.shape} `, html("small", {}, port.name)];
  const sources = new Set(row.source);
  const counterparts = page.views.filter((view) => view !== row.view)
    .flatMap((view) => view.rows.filter((other) => other.source.some((name) => sources.has(name))));
  const time = row.ms !== null && `${duration(row.ms)}, ${percent(row.ms / (sum(row.view.rows, "ms") || 1))} of the whole`;
  const work = [[row.flops, "FLOPs"], [row.parameters, "parameters"]].filter(([number]) => number);
  const entries = {
    why: row.notes,
    time: [time && (row.kind ? time : `${time} (its share of its kernel, by FLOPs)`)],
    type: [[row.precision, row.layout, row.kind, row.support].filter(Boolean).join(" · ")],
    work: [work.map(([number, unit]) => `${count(number)} ${unit}`).join(", ")],
    source: [row.source.join("") !== row.name && row.source.join(", ")],
    within: [row.within],
    inputs: row.inputs.map(tensor),
    outputs: row.outputs.map(tensor),
    attributes: [Object.entries(row.attributes).map(([name, value]) => `${name}=${value}`).join(", ")],
    [row.kind ? "built from" : "kernels"]: counterparts.map(link),
    "reads from": row.reads.map(link),
    feeds: row.readers.map(link),
  };
  const terms = Object.entries(entries)
    .map(([heading, lines]) => [heading, lines.filter(Boolean)])
    .filter(([, lines]) => lines.length)
    .flatMap(([heading, lines]) => [html("dt", {}, heading), html("dd", {}, lines.map((line) => html("p", {}, line)))]);
  const close = html("button", { onclick: () => page.choose(null) }, "Overview (Esc)");
  byId("details").replaceChildren(
    html("h2", {}, html("span", {}, row.op, " ", html("small", {}, row.name)), close), html("dl", {}, terms));
}
