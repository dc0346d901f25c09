// Runs the case that its argument names, for WORK_SECONDS of CPU time.
const { Worker, isMainThread } = require("node:worker_threads");
const vm = require("node:vm");

const millis = 1000 * Number(process.env.WORK_SECONDS ?? 2);
const began = process.cpuUsage();
let nextLook = Date.now() + millis;
function timeIsLeft() {
  if (Date.now() < nextLook) return true;
  const { user, system } = process.cpuUsage(began);
  const left = millis - (user + system) / 1000;
  nextLook = Date.now() + left;
  return left > 0;
}
const kept = [];

function total(rounds) {
  let state = 1;
  while (rounds-- > 0) state = (Math.imul(state, 31) + (state >> 7)) | 0; // line: total's loop
  return state;
}

function tax(rounds) {
  let state = 2;
  while (rounds-- > 0) state = (Math.imul(state, 31) + (state >> 7)) | 0;
  return state;
}

function checkout() {
  const sum = total(30000); // line: calls total
  return sum + tax(10000);
}

function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

// A module whose one function counts its argument down to 0.
const COUNT_DOWN = Buffer.from(
  "0061736d0100000001050160017f00030201000707010372756e00000a10010e000340200041016b22000d000b0b",
  "hex",
);

function call0(plugin) {
  return plugin() + 0;
}

function call1(plugin) {
  return plugin() + 1;
}

function call2(plugin) {
  return plugin() + 2;
}

const cases = {
  split() {
    while (timeIsLeft()) kept[0] = checkout();
  },

  calls() {
    while (timeIsLeft()) kept[0] = fibonacci(22);
  },

  builtins() {
    const numbers = Array.from({ length: 2000 }, (_, index) => (index * 7919) % 2003);
    const text = "ab".repeat(5000);
    while (timeIsLeft()) {
      kept[0] = [...numbers].sort(function compare(a, b) {
        return a - b;
      });
      for (let round = 0; round < 10; round++) kept[1] = /^(?:a|b)*c/.test(text);
      kept[2] = JSON.stringify(numbers);
    }
  },

  // Each closure is young, and dead by the next collection.
  garbage() {
    for (let index = 0; timeIsLeft(); index++) {
      const handler = function handle() {
        kept[index % 5000] = new Array(200).fill(index);
        return total(300);
      };
      [1, 2, 3].forEach(handler);
      if (index % 3000 === 0) globalThis.gc();
    }
  },

  worker() {
    new Worker(__filename);
  },

  addon() {
    const { inC } = require(`${process.cwd()}/shop.node`);
    while (timeIsLeft()) inC(checkout);
  },

  wasm() {
    const { run } = new WebAssembly.Instance(new WebAssembly.Module(COUNT_DOWN)).exports;
    while (timeIsLeft()) run(1e6);
  },

  // Scripts of one shape under nine names. Each is collected before the next.
  churn() {
    for (let round = 0; timeIsLeft(); round++) {
      const source = `(function plugin${round % 9}() { let s = 1; for (let i = 0; i < 2e4; i++) s = (s * 31 + i) | 0; return s; }) // ${1e6 + round}`;
      let plugin = vm.runInThisContext(source, { filename: "/plugin.js" });
      for (const until = Date.now() + 60; Date.now() < until; ) [call0, call1, call2][round % 3](plugin);
      plugin = null;
      globalThis.gc({ type: "major", execution: "sync", flavor: "last-resort" });
      kept[0] = plugin;
    }
  },
};

cases[isMainThread ? process.argv[2] : "split"]();
