// The JavaScript side of mailbox.py: blocking calls to Python, through shared memory.

const mailbox = new SharedArrayBuffer(4 << 20);
const control = new Int32Array(mailbox, 0, 4);
const units = new Uint16Array(mailbox, control.byteLength);
const [TURN, LENGTH, MORE] = [0, 1, 2];
const [OURS, PYTHONS] = [0, 1];
const UNITS_AT_ONCE = 8192;

// Python cannot wake a waiter, so look again after a small share of the time waited so far.
function handOver() {
  Atomics.store(control, TURN, PYTHONS);
  for (let waited = 0; Atomics.load(control, TURN) !== OURS; ) {
    const pause = Math.min(0.05 + waited / 8, 2);
    Atomics.wait(control, TURN, PYTHONS, pause);
    waited += pause;
  }
}

function send(text) {
  for (let start = 0; start < text.length; start += units.length) {
    const length = Math.min(units.length, text.length - start);
    for (let i = 0; i < length; i++) units[i] = text.charCodeAt(start + i);
    control[LENGTH] = length;
    control[MORE] = start + length < text.length;
    handOver();
  }
}

function receive() {
  for (let text = ""; ; handOver()) {
    for (let start = 0; start < control[LENGTH]; start += UNITS_AT_ONCE) {
      const end = Math.min(control[LENGTH], start + UNITS_AT_ONCE);
      text += String.fromCharCode.apply(null, units.subarray(start, end));
    }
    if (!control[MORE]) return text;
  }
}
