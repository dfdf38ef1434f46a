// Sends files to the kernel one after another, in chunks that it acknowledges.

const CHUNK = 1 << 20;

const element = (name, properties) => Object.assign(document.createElement(name), properties);
const text = (textContent) => element("span", { textContent });
const button = (textContent, onclick) => element("button", { textContent, onclick });

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

// Each file in a dropped file or folder, with its relative path.
async function* filesIn(entry) {
  if (entry.isFile) {
    yield [await new Promise((found, failed) => entry.file(found, failed)), entry.fullPath.slice(1)];
    return;
  }
  const reader = entry.createReader();
  const next = () => new Promise((found, failed) => reader.readEntries(found, failed));
  for (let batch; (batch = await next()).length; ) for (const inner of batch) yield* filesIn(inner);
}

function render({ model, el }) {
  el.classList.add("mr-live");
  el.innerHTML = model.get("html");
  const [zone, input, list] = [".mr-drop", "input", ".mr-files"].map((name) => el.querySelector(name));
  const answers = new Map();
  let queue = Promise.resolve();

  model.on("msg:custom", (answer) => answers.get(answer.file)?.(answer));

  async function ask(message, buffers) {
    const answer = await new Promise((answered) => {
      answers.set(message.file, answered);
      model.send(message, undefined, buffers);
    });
    if (answer.error) throw new Error(answer.error);
    return answer;
  }

  function add(content, name) {
    const row = list.appendChild(element("div", { className: "mr-file" }));
    const show = (state, ...parts) => {
      row.dataset.state = state;
      row.replaceChildren(text(name), ...parts);
    };

    async function send(file, replace) {
      const progress = element("progress", { max: content.size, value: 0 });
      const amount = text("");
      let cancelled = false;
      if ((await ask({ step: "begin", file, name, size: content.size, replace })).exists) {
        const skip = () => show("skipped", text("skipped"));
        return show("exists", text("exists already"), button("Replace", () => start(true)), button("Skip", skip));
      }
      show("sending", progress, amount, button("Cancel", () => (cancelled = true)));
      for (let offset = 0; offset < content.size && !cancelled; offset += CHUNK) {
        progress.value = offset;
        amount.textContent = `${size(offset)} of ${size(content.size)}`;
        await ask({ step: "chunk", file, offset }, [await content.slice(offset, offset + CHUNK).arrayBuffer()]);
      }
      await ask({ step: cancelled ? "abort" : "end", file, offset: content.size });
      if (cancelled) show("skipped", text("cancelled"));
      else show("done", text(`✓ ${size(content.size)} uploaded`));
    }

    function start(replace) {
      const file = Math.floor(Math.random() * 2 ** 50) + 1;
      show("waiting", text("waiting for the kernel"));
      queue = queue
        .then(() => send(file, replace))
        .catch((error) => {
          model.send({ step: "abort", file });
          show("failed", text(error.message));
        })
        .finally(() => answers.delete(file));
    }

    start(false);
  }

  zone.querySelector("button").onclick = () => input.click();
  input.onchange = () => {
    for (const file of input.files) add(file, file.name);
    input.value = "";
  };
  for (const kind of ["dragenter", "dragover", "dragleave", "drop"]) {
    zone.addEventListener(kind, (event) => {
      event.preventDefault();
      event.stopPropagation();
      zone.classList.toggle("mr-over", kind === "dragenter" || kind === "dragover");
    });
  }
  zone.addEventListener("drop", async ({ dataTransfer }) => {
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    for (const [entry, file] of items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()])) {
      if (entry?.isDirectory) for await (const found of filesIn(entry)) add(...found);
      else add(file, file.name);
    }
  });

  function breakOff() {
    for (const [file, answered] of answers) {
      answered({ error: "the upload was broken off" });
      model.send({ step: "abort", file });
    }
  }
  model.on("comm_live_update", breakOff);
  window.addEventListener("pagehide", breakOff);
  return () => window.removeEventListener("pagehide", breakOff);
}

export default { render };
