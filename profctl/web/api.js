// Asks the queries, which are those of the command line.

/** @import { Answers, Params } from "./answers.js" */

/** Between the values of a parameter that is repeated. */
export const AND = "\0";
/** A little longer than profctl waits for the daemon. */
const TIMEOUT_SECONDS = 190;
const MAX_KEPT = 8;

/** An exported page has its answers in it, by command and then by what tells them apart. */
const saved = /** @type {Record<string, Record<string, unknown>> | null} */ (
  JSON.parse(document.getElementById("answers")?.textContent ?? "null")
);
export const IS_EXPORTED = saved !== null;

export class QueryError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Leaves out what is not set. @param {Params} params */
export function encode(params) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(params))
    for (const value of values ? values.split(AND) : []) search.append(name, value);
  return search.toString();
}

/** The kinds of answer that an exported page has for a command. @param {keyof Answers} command */
export function savedVariants(command) {
  return saved && Object.keys(saved[command] ?? {});
}

/** @param {string} url @param {AbortSignal} [signal] */
async function request(url, signal) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_SECONDS * 1000);
  try {
    const response = await fetch(url, {
      signal: AbortSignal.any([timeout.signal, ...(signal ? [signal] : [])]),
    });
    return { response, answer: await response.json() };
  } catch {
    throw timeout.signal.aborted
      ? new QueryError("timeout", `No answer came in ${TIMEOUT_SECONDS} s. Try a shorter range.`)
      : new QueryError("gone", "profctl ui does not answer. Start it again, and open its new URL.");
  } finally {
    clearTimeout(timer);
  }
}

/** By URL, the last used last. Zooming draws an answer again, and must not ask for it again. */
const kept = /** @type {Map<string, unknown>} */ (new Map());

/**
 * @template {keyof Answers} Command
 * @param {Command} command @param {Params} params @param {AbortSignal} [signal]
 * @returns {Promise<Answers[Command]>}
 */
export async function ask(command, params, signal) {
  const url = `v1/${command}?${encode(params)}`;
  let answer = saved ? saved[command]?.[params.by ?? params.bottom_up ?? ""] : kept.get(url);
  if (!answer && saved) throw new QueryError("no_samples", "This was not saved with the page.");
  if (!answer) {
    const { response, answer: body } = await request(url, signal);
    if (!response.ok) throw new QueryError(body.error.code, body.error.message);
    answer = { ...body, doubtful: response.headers.get("profiler-doubtful-percent") };
  }
  kept.delete(url);
  if (command !== "source") kept.set(url, answer);
  if (kept.size > MAX_KEPT) kept.delete([...kept.keys()][0]);
  return /** @type {Answers[Command]} */ (answer);
}
