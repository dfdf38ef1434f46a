// Calls the script's function for each record or group that session.py supplies.

const REPORT_MILLISECONDS = 100;
const MOST_COUNTERS = 10000;
const LONGEST_STRIDE = 64;
const now = Date.now;

const inbox = { columns: null, lines: null };
let options;
let out = emptyOutput();
let batch = { keys: [], values: [], sizes: null, row: 0, position: 0 };
let recordStart = -1; // the first pair of the current record in `out`, if it began there
let reportAt = 0;

function emptyOutput() {
  return { keys: [], values: [], size: 0, log: "", counters: new Map() };
}

// All that was written, logged and counted since the last report.
function report(wanted) {
  const header = { wanted, row: batch.row, recordStart, log: out.log, counters: [...out.counters] };
  const text = `${JSON.stringify(header)}\n${writeColumn(out.keys)}\n${writeColumn(out.values, options.unseen)}`;
  out = emptyOutput();
  recordStart = -1;
  reportAt = now() + REPORT_MILLISECONDS;
  return text;
}

// From inside a call. Between calls `run` returns its report, which V8 copies many times faster.
function ask(wanted) {
  send(report(wanted));
  return receive();
}

function requireSameKey(key) {
  const given = batch.keys[batch.row];
  if (key === given || toJson(key) === toJson(given)) return;
  const change = `it changed ${toJson(given)} to ${toJson(key)}`;
  throw new Error(`a combiner must keep the key, but ${change}; change keys in map or reduce`);
}

const context = {
  inputFile: null,
  conf: {},

  write(key, value) {
    if (arguments.length !== 2) throw new TypeError("context.write takes a key and a value");
    if (options.name === "combine") requireSameKey(key);
    key = fixed(key, options.grouped);
    value = fixed(value, false);
    const size = sizeOf(key) + sizeOf(value);
    if (size > options.largestPair) throw new RangeError(options.tooLarge);
    out.keys.push(key);
    out.values.push(value);
    if ((out.size += size) > 2 * options.room) ask("nothing");
  },

  count(group, name, n = 1) {
    if (!isInteger(n)) throw new TypeError(`a counter takes whole numbers, not ${show(n)}`);
    const id = JSON.stringify([String(group), String(name)]);
    out.counters.set(id, (out.counters.get(id) ?? 0) + n);
    if (out.counters.size > MOST_COUNTERS) ask("nothing");
  },
};

// One key's values. Those of a large group are fetched a piece at a time.
class Values {
  #left;

  constructor(size) {
    this.#left = size;
  }

  hasNext() {
    return this.#left > 0;
  }

  next() {
    if (this.#left === 0) throw new RangeError("there are no more values; ask values.hasNext() first");
    if (batch.position === batch.values.length) {
      batch.values = readColumn(ask("values"));
      batch.position = 0;
    }
    this.#left--;
    return batch.values[batch.position++];
  }

  *[Symbol.iterator]() {
    while (this.#left > 0) yield this.next();
  }

  // Ignoring it would give `undefined`, and a loop over indexes that silently does nothing.
  get length() {
    throw new TypeError("values is an iterator, with no length; use for...of, or Array.from(values)");
  }

  close() {
    batch.position += this.#left;
    this.#left = 0;
  }
}

function show(value) {
  if (typeof value !== "object" || value instanceof Error || value instanceof Values) return String(value);
  try {
    return JSON.stringify(value instanceof Map || value instanceof Set ? [...value] : value);
  } catch {
    return String(value);
  }
}

// Sent at once while the log has room, so that it shows even if an endless loop follows.
function log(...items) {
  const line = `${items.map(show).join(" ")}\n`;
  out.log += line;
  if ((options.logRoom -= line.length) > 0 || (out.size += line.length) > options.room) ask("nothing");
}

globalThis.console = { log, info: log, warn: log, error: log, debug: log };

function callForGroup(call, key, size) {
  const values = new Values(size);
  try {
    call(key, values, context);
  } finally {
    values.close();
  }
}

// An exception ends it, as V8 then says where it was thrown. `skip` goes on from there.
function run() {
  const call = evaluate(options.name);
  const { keys, values, sizes } = batch;
  let [stride, lookAt, looked] = [1, batch.row, now()];
  for (let row = batch.row; row < keys.length; row = ++batch.row) {
    recordStart = out.keys.length;
    if (out.size > options.room) return report("nothing");
    if (row > lookAt) {
      // Reading the clock takes as long as a quick call.
      const time = now();
      if (time > reportAt) return report("nothing");
      stride = time > looked + 1 ? 1 : Math.min(2 * stride, LONGEST_STRIDE);
      [lookAt, looked] = [row + stride - 1, time];
    }
    if (sizes) callForGroup(call, keys[row], sizes[row]);
    else call(keys[row], values[row], context);
  }
  recordStart = out.keys.length;
  return report("batch");
}

// With `lines`, the values are those of that text; and a number for the keys is the offset of the first.
function start() {
  let [file, keys, values, sizes] = inbox.columns.split("\n").map(readColumn);
  if (inbox.lines !== null) values = inbox.lines.split("\n");
  if (typeof keys === "number") {
    let end = keys;
    keys = values.map((line) => (end += line.length + 1) - line.length - 1);
  }
  context.inputFile = file[0];
  batch = { keys, values, sizes, row: 0, position: 0 };
  inbox.columns = inbox.lines = null;
  return run();
}

Object.defineProperty(globalThis, "$mr", {
  value: {
    mailbox,
    inbox,
    start,
    run,
    report: () => report("nothing"),
    skip: () => (batch.row++, run()),
    configure(given) {
      options = given;
      context.conf = Object.freeze(given.conf);
    },
  },
});
