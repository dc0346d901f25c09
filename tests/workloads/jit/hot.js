// A hot function under two callers.
function hot(rounds) {
  let state = 1;
  for (let round = 0; round < rounds; round++) state = (Math.imul(state, 31) + round) | 0;
  return state;
}

function middle() {
  return hot(3e6) + 1;
}

function outer() {
  let sum = 0;
  while (process.cpuUsage().user < 2e6) sum += middle();
  return sum;
}

outer();
