// Calls the script's function for each record or group that session.py supplies.

const REPORT_MILLISECONDS = 100;
const MOST_COUNTERS = 10000;
const now = Date.now;

let options;
let out = emptyOutput();
let batch = { keys: [], values: [], sizes: null, row: 0, position: 0 };
let recordStart = -1; // the first pair of the current record in `out`, if it began there
let reportAt = 0;

function emptyOutput() {
  return { keys: [], values: [], size: 0, log: "", counters: new Map() };
}

// Every request carries what was written, logged and counted since the last one.
function ask(wanted) {
  const counters = [...out.counters];
  const header = { wanted, row: batch.row, recordStart, log: out.log, counters };
  send(`${JSON.stringify(header)}\n${writeColumn(out.keys)}\n${writeColumn(out.values)}`);
  out = emptyOutput();
  recordStart = -1;
  reportAt = now() + REPORT_MILLISECONDS;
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
    if ((out.size += size) > options.room) ask("nothing");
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

function runBatch(call) {
  const { keys, values, sizes } = batch;
  for (let row = batch.row; row < keys.length; row = ++batch.row) {
    recordStart = out.keys.length;
    if (now() > reportAt) ask("nothing");
    if (sizes) callForGroup(call, keys[row], sizes[row]);
    else call(keys[row], values[row], context);
  }
  recordStart = out.keys.length;
}

// An exception ends `run`, as V8 then says where it was thrown. `skip` goes on from there.
function run() {
  const call = evaluate(options.name);
  for (;;) {
    runBatch(call);
    const reply = ask("batch");
    if (!reply) return;
    const [file, keys, values, sizes] = reply.split("\n").map(readColumn);
    context.inputFile = file[0];
    batch = { keys, values, sizes, row: 0, position: 0 };
  }
}

Object.defineProperty(globalThis, "$mr", {
  value: {
    mailbox,
    run,
    report: () => void ask("nothing"),
    skip: () => (batch.row++, run()),
    configure(given) {
      options = given;
      context.conf = Object.freeze(given.conf);
    },
  },
});
