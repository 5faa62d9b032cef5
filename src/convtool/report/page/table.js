// The table of layers. Only the rows in sight are in the document.

const ROW_HEIGHT = 26; // as --row in the style sheet
const naturally = new Intl.Collator("en", { numeric: true }).compare;

function columnsFor(rows) {
  const has = (key) => rows.some((row) => row[key]);
  const slowest = largest(rows, "ms");
  const toned = (key) => (row) => row[key] && [dot(toneOf(row[key])), row[key]];
  const named = (row) => html("bdi", {}, row.name);
  return [
    { title: "#", key: "position", width: `${`${rows.length}`.length + 1}ch`, cell: (row) => `${row.position + 1}` },
    { title: has("kind") ? "Kernel" : "Layer", key: "name", width: "minmax(0,5fr)", cell: named },
    { title: "Operator", key: "op", width: "minmax(0,3fr)" },
    { title: "Output", key: "shape", width: "minmax(0,2.6fr)" },
    { title: "Type", key: "precision", width: "54px", cell: toned("precision") },
    has("layout") && { title: "Layout", key: "layout", width: "minmax(0,1.7fr)" },
    has("support") && { title: "Support", key: "support", width: "92px", cell: toned("support") },
    !has("kind") && { title: "Params", key: "parameters", width: "52px", format: count },
    has("flops") && { title: "FLOPs", key: "flops", width: "48px", format: count },
    slowest && { title: "Time", key: "ms", width: "76px", format: duration, share: (row) => row.ms / slowest },
  ].filter(Boolean);
}

class Table {
  constructor(rows, page) {
    Object.assign(this, { rows, page, columns: columnsFor(rows), direction: 1 });
    this.order = this.columns[0];
  }

  sortBy(column) {
    this.direction = column === this.order ? -this.direction : column.format ? -1 : 1;
    this.order = column;
    this.update();
  }

  update() {
    const { key, format } = this.order;
    const compare = format || key === "position" ? (a, b) => a - b : naturally;
    this.shown = this.rows.filter((row) => row.matches)
      .sort((a, b) => this.direction * compare(a[key] ?? "", b[key] ?? ""));
    byId("table").style.setProperty("--columns", this.columns.map((column) => column.width).join(" "));
    byId("headings").replaceChildren(...this.columns.map((column) => html("button", {
      role: "columnheader",
      class: column.format ? "number" : "",
      onclick: () => this.sortBy(column),
      ...(column === this.order && { "aria-sort": this.direction > 0 ? "ascending" : "descending" }),
    }, column.title)));
    byId("rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    byId("table").scrollTop = 0;
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = byId("table");
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - 10);
    const inSight = this.shown.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 20);
    byId("rows").replaceChildren(...inSight.map((row, offset) => html("div", {
      role: "row",
      class: row === this.page.chosen ? "row chosen" : "row",
      style: `top:${(first + offset) * ROW_HEIGHT}px`,
      onclick: () => this.page.choose(row),
    }, this.columns.map((column) => this.drawCell(row, column)))));
  }

  drawCell(row, { key, cell, format, share }) {
    const title = row[key] ?? "";
    if (!format) return html("span", { role: "cell", class: key, title }, cell ? cell(row) : title);
    const bar = share && { class: "number bar", style: `--share:${percent(share(row))}` };
    return html("span", { role: "cell", class: "number", ...bar }, format(row[key]));
  }

  reveal(row) {
    const table = byId("table"), top = this.shown.indexOf(row) * ROW_HEIGHT;
    if (top >= 0) table.scrollTop = clamp(table.scrollTop, top + 2 * ROW_HEIGHT - table.clientHeight, top);
    this.draw();
  }

  // The row that an arrow key leads to.
  beside(row, step) {
    return this.shown[clamp(this.shown.indexOf(row) + step, 0, this.shown.length - 1)];
  }
}
