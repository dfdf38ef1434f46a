// The upload dialog. It sends files one after another, in chunks that the kernel acknowledges (see upload.py).

const CHUNK = 1 << 20;
const MOST_ROWS = 100;
const ORDER = ["exists", "failed", "sending", "checking", "waiting", "done", "skipped", "cancelled"];
const UNDER_WAY = ["sending", "checking", "waiting"];

// By folder, the files that a dialog could not finish. The next one offers them again, in any kernel.
const stranded = (globalThis[Symbol.for("mr-magics uploads")] ??= new Map());

function element(name, properties, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// Each file in a dropped file or folder, with its relative path.
async function* filesIn(entry) {
  if (entry.isFile) {
    yield [await new Promise((found, failed) => entry.file(found, failed)), entry.fullPath.slice(1)];
    return;
  }
  const reader = entry.createReader();
  const next = () => new Promise((found, failed) => reader.readEntries(found, failed));
  for (let batch; (batch = await next()).length;) for (const inner of batch) yield* filesIn(inner);
}

async function dropped({ items }) {
  const files = [];
  const given = [...items].filter((item) => item.kind === "file");
  for (const [entry, file] of given.map((item) => [item.webkitGetAsEntry(), item.getAsFile()])) {
    if (entry?.isDirectory) for await (const found of filesIn(entry)) files.push(found);
    else files.push([file, file.name]);
  }
  return files;
}

class Uploader {
  #files; // each {content, name, state, sent, replace, error}
  #queue = [];
  #isSending = false;
  #redraw = null;
  #unreadable = "";

  constructor(output, folder) {
    Object.assign(this, { output, folder });
    this.#files = stranded.get(folder) ?? [];
    stranded.delete(folder);
    const { el } = output;
    el.addEventListener("click", ({ target }) => {
      const { command, file } = target.closest("button")?.dataset ?? {};
      if (command) this.#obey(command, file ? [this.#files[file]] : this.#files);
    });
    el.addEventListener("change", ({ target }) => {
      this.#add([...target.files].map((file) => [file, file.webkitRelativePath || file.name]));
      target.value = "";
    });
    for (const kind of ["dragenter", "dragover", "dragleave", "drop"]) {
      el.addEventListener(kind, (event) => {
        if (output.isFinal) return;
        event.preventDefault();
        event.stopPropagation();
        el.classList.toggle("mr-over", kind === "dragenter" || kind === "dragover");
        if (kind === "drop") this.#drop(event.dataTransfer);
      });
    }
  }

  // Its kernel is gone, or its cell has run again.
  strand() {
    const left = this.#having(...UNDER_WAY, "exists", "failed");
    for (const file of left) Object.assign(file, { state: "failed", error: "the upload was broken off" });
    if (left.length)
      stranded.set(
        this.folder,
        left.map((file) => ({ ...file })),
      );
  }

  render() {
    if (this.output.isFinal) {
      const left = this.#having("failed").length;
      const advice = "To go on, run this cell again (after %load_ext mr_magics), and press Retry there.";
      const text = `The upload was broken off, with ${counted(left, "file")} left. ${advice}`;
      return left ? element("div", { className: "mr-waiting", role: "alert" }, text) : null;
    }
    const places = new Map(this.#files.map((file, place) => [file, place]));
    const shown = ORDER.flatMap((state) => this.#having(state).slice(0, MOST_ROWS)).slice(0, MOST_ROWS);
    const more = this.#files.length - shown.length;
    return element(
      "div",
      {},
      this.#unreadable && element("div", { className: "mr-waiting", role: "alert" }, this.#unreadable),
      ...this.#summary(),
      element(
        "div",
        { className: "mr-files" },
        ...shown.map((file) => this.#row(file, places.get(file))),
        more && element("div", { className: "mr-file" }, `and ${counted(more, "more file")}`),
      ),
    );
  }

  #summary() {
    const [asked, failed, done] = ["exists", "failed", "done"].map((state) => this.#having(state).length);
    const wanted = this.#having(...UNDER_WAY, "exists", "failed", "done");
    const [sent, total] = [
      sum(wanted, (file) => (file.state === "failed" ? 0 : file.sent)),
      sum(wanted, (file) => file.content.size),
    ];
    const others = ["skipped", "cancelled"].map((state) => [this.#having(state).length, state]);
    const facts = [
      `Uploaded ${done.toLocaleString("en")} of ${counted(wanted.length, "file")}`,
      `${size(sent)} of ${size(total)}`,
      ...others.filter(([count]) => count).map(([count, state]) => `${count.toLocaleString("en")} ${state}`),
    ];
    const isBusy = this.#having(...UNDER_WAY).length;
    const exist = `${counted(asked, "file")} ${asked === 1 ? "exists" : "exist"} already`;
    return [
      asked && line("question", exist, button("Replace all", "replace"), button("Skip all", "skip")),
      failed && line("failures", `${counted(failed, "file")} failed`, button("Retry", "retry")),
      this.#files.length &&
        line("total", facts.join(" · "), isBusy && bar(sent, total), isBusy && button("Cancel", "cancel")),
    ];
  }

  #row(file, place) {
    const status = (text) => element("span", { className: "mr-status" }, text);
    const parts = {
      exists: () => [
        status("exists already"),
        button("Replace", "replace", place),
        button("Skip", "skip", place),
      ],
      failed: () => [status(file.error)],
      sending: () => [
        bar(file.sent, file.content.size),
        status(`${size(file.sent)} of ${size(file.content.size)}`),
      ],
      done: () => [status(`✓ ${size(file.content.size)} uploaded`)],
    }[file.state]?.() ?? [status(file.state)];
    const row = element("div", { className: "mr-file" }, element("span", {}, file.name), ...parts);
    row.dataset.state = file.state;
    return row;
  }

  #having(...states) {
    return this.#files.filter((file) => states.includes(file.state));
  }

  #obey(command, files) {
    const having = (...states) => files.filter((file) => states.includes(file.state));
    if (command.startsWith("choose")) this.output.el.querySelector(`input[name=${command}]`).click();
    if (command === "replace")
      this.#enqueue(having("exists").map((file) => Object.assign(file, { replace: true })));
    if (command === "skip") this.#set(having("exists"), { state: "skipped" });
    if (command === "retry") this.#check(having("failed"));
    if (command === "cancel") {
      this.#set(having(...UNDER_WAY), { state: "cancelled" });
      this.output.ask("abort");
    }
  }

  #set(files, facts) {
    for (const file of files) Object.assign(file, facts);
    this.#redraw ??= setTimeout(
      () => {
        this.#redraw = null;
        this.output.draw();
      },
      50 + this.#files.length / 100,
    );
  }

  async #drop(transfer) {
    try {
      this.#add(await dropped(transfer));
    } catch (error) {
      this.#unreadable = `The browser could not read what was dropped: ${error.message}`;
      this.output.draw();
    }
  }

  // The total is of what is under way, so what has ended makes room for a new choice.
  #add(chosen) {
    const names = new Set(chosen.map(([, name]) => name));
    const isBusy = this.#having(...UNDER_WAY, "exists").length;
    const stays = (file) =>
      names.has(file.name) ? UNDER_WAY.includes(file.state) : isBusy || file.state === "failed";
    const files = chosen.map(([content, name]) => ({ content, name, replace: false }));
    this.#files = this.#files.filter(stays).concat(files);
    this.#unreadable = "";
    this.#check(files);
  }

  // Every question is asked before the first byte goes.
  async #check(files) {
    this.#set(files, { state: "checking", sent: 0 });
    const { error, existing } =
      (await this.output.ask(
        "check",
        files.map((file) => file.name),
      )) ?? {};
    const unchanged = files.filter((file) => file.state === "checking");
    if (!existing) return this.#set(unchanged, { state: "failed", error });
    const taken = new Set(existing);
    const isAsked = (file) => taken.has(file.name) && !file.replace;
    this.#set(unchanged.filter(isAsked), { state: "exists" });
    this.#enqueue(unchanged.filter((file) => !isAsked(file)));
  }

  async #enqueue(files) {
    this.#set(files, { state: "waiting" });
    this.#queue = this.#queue.concat(files);
    if (this.#isSending) return;
    this.#isSending = true;
    for (let file; (file = this.#queue.shift());) {
      if (file.state !== "waiting") continue;
      await this.#send(file).catch((error) => {
        if (file.state === "sending") this.#set([file], { state: "failed", error: error.message });
        this.output.ask("abort");
      });
    }
    this.#isSending = false;
  }

  async #send(file) {
    const { content, name, replace } = file;
    const upload = newId();
    this.#set([file], { state: "sending", sent: 0 });
    while (file.state === "sending") {
      const offset = file.sent;
      const data = await content.slice(offset, offset + CHUNK).arrayBuffer();
      if (file.state !== "sending") return;
      const about = { upload, name, size: content.size, replace, offset };
      const answer = (await this.output.ask("chunk", about, data.byteLength ? [data] : [])) ?? {
        error: "the upload was broken off",
      };
      if (answer.error) throw new Error(answer.error);
      if (answer.done)
        this.#set([file], { state: "done", sent: content.size }); // even if Cancel came too late
      else if (answer.exists) this.#set([file], { state: "exists", sent: 0 });
      else this.#set([file], { sent: answer.offset });
    }
  }
}

function button(label, command, place) {
  const node = element("button", {}, label);
  Object.assign(node.dataset, { command }, place === undefined ? {} : { file: place });
  return node;
}

const bar = (value, max) => element("progress", { max: max || 1, value });

function line(key, text, ...controls) {
  const node = element("div", { className: "mr-file mr-summary" }, element("span", {}, text), ...controls);
  node.dataset.key = key;
  return node;
}
