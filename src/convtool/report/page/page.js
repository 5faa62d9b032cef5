// Ties the picture, the table and the details together.

class Page {
  constructor({ views, inputs, outputs }) {
    this.views = views;
    for (const view of views) {
      view.rows.forEach((row, position) => {
        const words = [row.name, row.op, row.precision, row.kind, row.layout, row.support, row.source, row.notes];
        Object.assign(row, {
          view, position, readers: [],
          reads: view.reads[position].map((index) => view.rows[index]),
          shape: row.outputs.map((port) => port.shape).join(", "),
          isFused: row.op.includes("+"),
          text: words.flat().join("\n").toLowerCase(),
        });
        for (const other of row.reads) other.readers.push(row);
      });
      view.colourings = colouringsFor(view.rows);
      view.table = new Table(view.rows, this);
      view.picture = new Picture(nodesOf(view.rows, inputs, outputs), this);
    }
    const hasRefusals = views[0].rows.some((row) => row.support && row.support !== "native");
    this.colourName = hasRefusals ? "Support" : null;
    this.show(views[0]);
  }

  show(view) {
    Object.assign(this, { view, picture: view.picture, table: view.table, chosen: null });
    this.offer("views", this.views.map((each) => each.title), view.title,
      (title) => this.show(this.views.find((each) => each.title === title)));
    showDetails(null, this);
    this.colour(view.colourings.has(this.colourName) ? this.colourName : [...view.colourings.keys()][0]);
    this.search();
  }

  offer(id, names, current, take) {
    byId(id).hidden = names.length < 2;
    byId(id).replaceChildren(...names.map((name) =>
      html("button", { "aria-pressed": name === current, onclick: () => take(name) }, name)));
  }

  colour(name) {
    Object.assign(this, { colourName: name, colouring: this.view.colourings.get(name) });
    this.offer("colours", [...this.view.colourings.keys()], name, (other) => this.colour(other));
    const entries = this.colouring.legend.map(([tone, label, n]) =>
      html("div", {}, dot(tone), `${label} `, html("small", {}, n)));
    const hasNotes = this.view.rows.some((row) => row.notes.length);
    byId("legend").replaceChildren(...entries);
    if (hasNotes) byId("legend").append(html("div", { class: "noted" }, dot("#e09a1a"), "has a note"));
    this.picture.repaint();
  }

  search() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean), { rows } = this.view;
    for (const row of rows) row.matches = words.every((word) => row.text.includes(word));
    this.table.update();
    const { shown } = this.table, ms = sum(shown, "ms");
    const tally = `${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
    byId("matches").textContent = ms ? `${tally} · ${duration(ms)}` : tally;
    this.picture.repaint();
    if (words.length) this.picture.goTo(shown[0]?.node, true);
  }

  choose(row) {
    if (row && row.view !== this.view) this.show(row.view);
    this.chosen = row;
    showDetails(row, this);
    this.table.reveal(row);
    this.picture.repaint();
    this.picture.goTo(row?.node, true);
  }

  press(event) {
    const isTyping = event.target === byId("search");
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: isTyping ? 1 : 0 }[event.key];
    if (event.key === "Escape") return this.choose(null);
    if (step) this.choose(this.table.beside(this.chosen, step) ?? null);
    else if (event.key === "/" && !isTyping) byId("search").focus();
    else return;
    event.preventDefault();
  }
}

const page = new Page(JSON.parse(byId("content").textContent));
listenToPicture(page);
byId("search").oninput = () => page.search();
byId("table").onscroll = () => page.table.draw();
addEventListener("keydown", (event) => page.press(event));
new ResizeObserver(() => {
  page.picture.draw();
  page.table.draw();
}).observe(byId("graph"));
