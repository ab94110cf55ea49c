const { Worker, isMainThread, parentPort } = require('worker_threads');
const fib = n => (n < 2 ? n : fib(n - 1) + fib(n - 2));

if (isMainThread) {
  const rows = Array.from({ length: 100000 }, (_, n) => ({ n, text: `row${n}` }));
  try {
    (function endless() { endless(); })();
  } catch (error) {
    console.log(error.name);
  }
  console.log(`${require('child_process').execSync('echo child')}`);
  require('zlib').gzip(JSON.stringify(rows), (_, packed) => {
    new Worker(__filename).on('message', answer => console.log(answer, packed.length));
  });
} else {
  parentPort.postMessage(fib(32));
}
