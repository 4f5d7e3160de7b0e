// Spins in a function that the JIT compiler soon compiles.
function scriptWork() {
  let value = 1;
  for (let i = 0; i < 1e6; i++) value = (Math.imul(value, 31) + i) | 0;
  return value;
}

const start = process.cpuUsage();
while (process.cpuUsage(start).user < 600000) globalThis.sink = scriptWork();
