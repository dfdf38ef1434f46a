// The browser's half of live output (see live.py and channel.py). It follows upload.js in one module.

const PATIENCE_MS = 700; // before a view admits that its click has had no answer
const FALLBACK_MS = 5000; // before a control channel counts as closed to us
const SEEN_EVERY_MS = 30_000;
const MOST_OUTPUTS = 200;
const WAITING = {
  offline: "There is no connection to the kernel, so this may be out of date.",
  blocked: "This has to wait until the running cell ends. To end that cell now, press Stop (■).",
  slow: "Waiting for the kernel…",
};

const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const sameKind = (a, b) => a.nodeName === b.nodeName && a.dataset?.key === b.dataset?.key;

// Changes only what differs, so that open sections, focus, scrolling and half-made clicks survive.
function patch(target, source) {
  [...source.childNodes].forEach((fresh, place) => {
    const rest = [...target.childNodes].slice(place);
    const old = fresh.dataset?.key ? rest.find((node) => sameKind(node, fresh)) : rest[0];
    if (!old || !sameKind(old, fresh)) {
      target.insertBefore(fresh.cloneNode(true), rest[0] ?? null);
      return;
    }
    for (const stale of rest.slice(0, rest.indexOf(old))) stale.remove();
    if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
      return;
    }
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    patch(old, fresh);
  });
  while (target.childNodes.length > source.childNodes.length) target.lastChild.remove();
}

// Requests to the kernel, and its messages to `outputs`. Outside JupyterLab there may be no `kernel`.
class Link {
  outputs = new Map();
  direct = false; // whether the control channel has answered
  #asked = new Map();
  #undo = [];

  constructor(model) {
    this.model = model;
    this.about = model.get("about");
    this.kernel = model.widget_manager?.kernel;
    this.on(this.kernel?.statusChanged, (status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) this.close(this.isOnline);
    });
    this.on(this.kernel?.connectionStatusChanged, () => {
      if (this.isOnline) this.greet();
      for (const output of this.outputs.values()) output.draw();
    });
    this.on(this.kernel?.disposed, () => {
      this.close(false);
      if (this.kernel.status !== "dead") this.outputs.clear(); // when the notebook is reopened, they go on
    });
    // The kernel lets a view rest that nobody has seen for a while.
    const tellWhatIsSeen = () => this.outputs.forEach((output) => output.tellIfSeen());
    const timer = setInterval(tellWhatIsSeen, SEEN_EVERY_MS);
    document.addEventListener("visibilitychange", tellWhatIsSeen);
    this.atClose(() => {
      clearInterval(timer);
      document.removeEventListener("visibilitychange", tellWhatIsSeen);
    });
  }

  get isOnline() {
    return (this.kernel?.connectionStatus ?? "connected") === "connected";
  }

  on(signal, slot) {
    const listener = (_, value) => slot(value);
    signal?.connect?.(listener);
    this.atClose(() => signal?.disconnect?.(listener));
  }

  atClose(undo) {
    this.#undo.push(undo);
  }

  // Only if we were listening to the last do we know that the kernel ended before its jobs did.
  close(sawTheEnd) {
    for (const undo of this.#undo.splice(0)) undo();
    for (const output of this.outputs.values()) output.abandon(sawTheEnd);
  }

  greet() {
    const hello = async (direct) => {
      const argument = { direct, client: this.kernel?.clientId, known: this.known() };
      await this.ask({ action: "hello", argument }, [], direct);
      this.direct ||= direct;
      for (const { message, buffers } of this.#asked.values()) {
        if (message.action !== "hello") this.tell(message, buffers);
      }
    };
    if (!this.#canGoDirect) return hello(false);
    setTimeout(() => this.direct || !this.#undo.length || hello(false), FALLBACK_MS);
    return hello(true);
  }

  known() {
    return [...this.outputs.keys()];
  }

  ask(request, buffers = [], direct = this.direct) {
    const message = { ...request, id: newId() };
    return new Promise((answered) => {
      this.#asked.set(message.id, { message, buffers, answered });
      this.tell(message, buffers, direct);
    });
  }

  // While the connection is cut nothing is sent: the next greeting repeats whatever was asked.
  tell(message, buffers = [], direct = this.direct) {
    if (!this.isOnline) return;
    const content = { ...message, channel: this.about.channel };
    if (!direct || !this.#canGoDirect) return this.model.send(content, undefined, buffers);
    const header = {
      msg_id: newId(),
      msg_type: this.about.control,
      session: this.kernel.clientId,
      username: this.kernel.username,
      date: new Date().toISOString(),
      version: "5.3",
    };
    const whole = { header, parent_header: {}, metadata: {}, channel: "control", content, buffers };
    this.kernel.sendControlMessage(whole).dispose(); // no status will come to end it
  }

  hear(message) {
    if (message.output) return this.outputs.get(message.output)?.paint(message);
    this.#asked.get(message.answer)?.answered(message.value);
    this.#asked.delete(message.answer);
  }

  get isBlockable() {
    return !this.direct || !this.#canGoDirect;
  }

  get #canGoDirect() {
    return Boolean(this.about.control && this.kernel?.sendControlMessage);
  }
}

// The link of a whole notebook. It lays each live output over the static one that the notebook holds.
class Page extends Link {
  constructor(model) {
    super(model);
    this.context = model.widget_manager.context;
    // Not through the widget, which is deaf for good if a busy page took two seconds to load it.
    this.on(this.kernel.anyMessage, ({ msg, direction }) => {
      const message = direction === "recv" && msg.content.data?.content;
      if (message?.channel === this.about.channel) this.hear(message);
    });
    this.on(this.context?.saveState, (state) => {
      if (state === "started") for (const output of this.outputs.values()) this.#store(output);
    });
    const observer = new MutationObserver(() => this.#mount());
    observer.observe(document.body, { childList: true, subtree: true });
    const leave = () => this.isBlockable || this.tell({ action: "goodbye" });
    window.addEventListener("pagehide", leave);
    this.atClose(() => {
      setTimeout(() => observer.disconnect(), FALLBACK_MS); // once the last forms are drawn and covered
      window.removeEventListener("pagehide", leave);
    });
  }

  known() {
    return [...this.#stored()].map(({ id }) => id);
  }

  hear(message) {
    if (!message.output) return super.hear(message);
    const output = this.outputs.get(message.output) ?? this.#add(message.output);
    output.paint(message);
    if (message.cell) this.#restore(output, message.cell);
    if (message.final) this.#store(output);
    this.#mount();
    if (message.final || !this.isBlockable)
      this.tell({ action: "seen", output: output.id, argument: message.final });
  }

  close(sawTheEnd) {
    const live = [...this.outputs.values()].filter((output) => !output.isFinal);
    super.close(sawTheEnd);
    for (const output of live) this.#store(output);
  }

  #add(id) {
    const ended = [...this.outputs.values()].filter((output) => output.isFinal);
    for (const output of ended.slice(0, -MOST_OUTPUTS)) this.outputs.delete(output.id);
    return this.outputs.set(id, new Output(id, this)).get(id);
  }

  #mount() {
    for (const node of [...document.getElementsByClassName("mr-static")]) {
      const output = this.outputs.get(node.className.split("mr-output-")[1]);
      if (!output?.html || output.el.isConnected) continue;
      if (output.covered) output.el.replaceWith(output.covered);
      output.covered = node;
      node.replaceWith(output.el);
      output.focused?.focus({ preventScroll: true });
      output.focused = null;
    }
  }

  *#stored() {
    for (const { outputs } of this.context?.model?.cells ?? []) {
      for (let place = 0; place < (outputs?.length ?? 0); place++) {
        const id = outputs.get(place).metadata?.mr_magics;
        if (id) yield { id, outputs, place };
      }
    }
  }

  // Display updates cannot do this: they find no output after a reload or a restart.
  #store(output) {
    for (const { id, outputs, place } of this.#stored()) {
      if (id !== output.id || !output.saved) continue;
      if (output.el.contains(document.activeElement)) output.focused = document.activeElement;
      outputs.set(place, output.toJSON());
    }
  }

  // The page was reloaded, and the notebook may not have been saved since the job began.
  #restore(output, cellId) {
    const cell = [...(this.context?.model?.cells ?? [])].find(({ id }) => id === cellId);
    if (!cell?.outputs || JSON.stringify(cell.outputs.toJSON()).includes(output.id)) return;
    if (cell.executionCount !== null) cell.clearExecution(); // what it holds is of an earlier run
    cell.outputs.add(output.toJSON());
  }
}

class Output {
  isFinal = false;
  #unanswered = new Set();

  constructor(id, link) {
    Object.assign(this, {
      id,
      link,
      el: Object.assign(document.createElement("div"), { className: "mr-live" }),
    });
    this.el.dataset.lmSuppressShortcuts = "true"; // or the notebook would take Enter and Space for its own
    new IntersectionObserver(() => this.tellIfSeen()).observe(this.el);
    this.el.addEventListener("click", ({ target }) => {
      const { action, argument } = target.closest("button")?.dataset ?? {};
      if (action) this.ask(action, argument);
    });
    this.el.addEventListener("input", ({ target }) => {
      if (target.dataset.action) this.ask(target.dataset.action, target.value);
    });
  }

  tellIfSeen() {
    if (!this.isFinal && this.el.offsetParent && !document.hidden)
      this.link.tell({ action: "seen", output: this.id });
  }

  async ask(action, argument, buffers) {
    const request = { output: this.id, action, argument };
    const timer = setTimeout(() => this.#unanswered.add(request) && this.draw(), PATIENCE_MS);
    const answer = await this.link.ask(request, buffers);
    clearTimeout(timer);
    if (this.#unanswered.delete(request)) this.draw();
    return answer;
  }

  paint({ html, saved = this.saved, orphaned = this.orphaned, final = false }) {
    if (this.isFinal) return;
    Object.assign(this, { html, saved, orphaned, isFinal: final });
    if (final) this.uploader?.strand();
    this.draw();
  }

  abandon(sawTheEnd) {
    const saved = sawTheEnd ? this.orphaned : this.saved;
    if (!saved) return;
    const html = parsed(saved["text/html"]).firstChild.innerHTML;
    this.paint({ html, saved, final: true });
  }

  get #obstacle() {
    return WAITING[!this.link.isOnline ? "offline" : this.link.isBlockable ? "blocked" : "slow"];
  }

  draw() {
    if (!this.html) return;
    const fresh = parsed(this.html);
    const frame = fresh.firstChild;
    const { upload } = fresh.querySelector("[data-upload]")?.dataset ?? {};
    if (upload) this.uploader ??= new Uploader(this, upload);
    frame.append(this.uploader?.render() ?? "");
    if (!this.isFinal && (this.#unanswered.size || !this.link.isOnline)) {
      frame.append(element("div", { className: "mr-waiting", role: "status" }, this.#obstacle));
    }
    frame.normalize();
    this.el.classList.toggle("mr-live", !this.isFinal);
    patch(this.el, fresh);
  }

  toJSON() {
    return {
      output_type: "display_data",
      data: this.saved,
      metadata: this.isFinal ? {} : { mr_magics: this.id },
    };
  }
}

function parsed(html) {
  return Object.assign(document.createElement("template"), { innerHTML: html }).content;
}

// A page's script is loaded again whenever the kernel doubts that it is there.
function initialize({ model }) {
  const { channel, output } = model.get("about");
  if (output || !model.widget_manager?.kernel) return;
  const pages = (model.widget_manager.kernel[Symbol.for("mr-magics pages")] ??= new Map());
  if (!pages.has(channel)) pages.set(channel, new Page(model));
  Object.assign(pages.get(channel), { model }).greet();
}

function render({ model, el }) {
  const link = new Link(model);
  const { id, html } = link.about.output;
  const output = new Output(id, link);
  link.outputs.set(id, output);
  output.el.innerHTML = html;
  el.append(output.el);
  model.on("msg:custom", (message) => link.hear(message));
  model.on("comm_live_update", () => link.close(link.isOnline));
  link.greet();
  return () => link.close(false);
}

export default { initialize, render };
