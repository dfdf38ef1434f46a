// Shows the kernel's HTML, and reports clicks on whatever has a data-action.

const SEEN_EVERY_MS = 60_000;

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

function render({ model, el }) {
  el.classList.add("mr-live");
  const send = (action, argument) => model.send({ action, argument });
  let stopping = "";

  function draw() {
    const fresh = document.createElement("template");
    fresh.innerHTML = model.get("html");
    const cancel = stopping && fresh.content.querySelector("[data-action=interrupt], [data-action=cancel]");
    if (cancel) Object.assign(cancel, { disabled: true, textContent: stopping });
    patch(el, fresh.content);
  }

  // A message would wait until the blocked cell ends. This call is undocumented, so it may be absent.
  function interrupt() {
    const kernel = model.widget_manager?.kernel;
    stopping = kernel?.interrupt ? "Cancelling…" : "Press Stop (■) to cancel";
    kernel?.interrupt?.();
  }

  el.addEventListener("click", ({ target }) => {
    const { action, argument } = target.closest("button")?.dataset ?? {};
    if (!action || el.inert) return;
    if (action === "interrupt") interrupt();
    else send(action, argument);
    if (action === "cancel") stopping = "Cancelling…";
    draw();
  });
  el.addEventListener("input", ({ target }) => send(target.dataset.action, target.value));

  // After a restart, a leftover button must not interrupt the new kernel.
  model.on("comm_live_update", () => {
    el.inert = true;
    el.style.opacity = 0.6;
  });
  model.on("change:html", draw);
  draw();

  const timer = setInterval(() => el.checkVisibility() && !document.hidden && send("seen"), SEEN_EVERY_MS);
  return () => clearInterval(timer);
}

export default { render };
