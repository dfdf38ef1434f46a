// The JavaScript side of columns.py: values as text, a column at a time.

const evaluate = (source) => (0, eval)(source);

function readColumn(text) {
  return text[0] === "[" ? JSON.parse(text) : evaluate(text);
}

// JSON as Python reads it, which also has NaN, Infinity and integers of any size.
function toJson(value, isKey) {
  switch (typeof value) {
    case "string":
    case "boolean":
      return JSON.stringify(value);
    case "bigint":
      return isKey || !options.grouped ? String(value) : `{"\\u0000bigint":${value}}`;
    case "number":
      return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
    case "undefined":
      return "null";
  }
  if (value === null) return "null";
  if (Array.isArray(value)) {
    let text = "";
    for (let i = 0; i < value.length; i++) text += (i ? "," : "") + toJson(value[i], isKey);
    return `[${text}]`;
  }
  if (value instanceof Uint8Array) return `{"\\u0000bytes":[${value}]}`;
  if (value instanceof Date) return `{"\\u0000date":${timeOf(value)}}`;
  if (value instanceof Values) return toJson([...value], isKey);
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") {
    throw new TypeError(`cannot write a value of type ${kind}; use text, numbers, arrays and plain objects`);
  }
  if (isKey) throw new TypeError("an object cannot be a key; use text, a number or an array of these");
  return `{${Object.entries(value).map(([name, item]) => `${JSON.stringify(name)}:${toJson(item)}`)}}`;
}

function timeOf(date) {
  const year = date.getUTCFullYear();
  if (!(year >= 1 && year <= 9999)) throw new RangeError(`cannot write the date ${date}`);
  return date.getTime();
}

const isInteger = Number.isSafeInteger;
const isNumber = (item) => typeof item === "number" && Math.abs(item) <= Number.MAX_SAFE_INTEGER;
const isText = (item) => typeof item === "string" && item.isWellFormed();

// Anything but text or a number is fixed as it is when written.
function fixed(value, isKey) {
  return typeof value === "string" || typeof value === "number" ? value : { json: toJson(value, isKey) };
}

function sizeOf(item) {
  return 20 + (typeof item === "number" ? 0 : (typeof item === "string" ? item : item.json).length);
}

// Anything in which `JSON.parse` might not find what was written.
const UNLIKE_JSON = /NaN|Infinity|"\\u0000/;

// Items that Python leaves `unseen` can stay text until JavaScript reads them again.
function writeColumn(items, unseen) {
  if (items.length === 0) return "any:[]";
  if (items.every(isText)) return `text:${JSON.stringify(items)}`;
  if (items.every(isInteger)) return `integers:${JSON.stringify(items)}`;
  if (items.every(isNumber)) return `numbers:${JSON.stringify(items)}`;
  const texts = items.map((item) => item.json ?? toJson(item));
  const joined = unseen && texts.join("\t");
  return unseen && !UNLIKE_JSON.test(joined) ? `json:${joined}` : `any:[${texts}]`;
}
