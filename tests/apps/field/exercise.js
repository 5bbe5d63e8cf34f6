// What Node asks of a kernel: workers, collection, WebAssembly's guard pages, HTTP and children.
const { execFileSync } = require("child_process");
const { once } = require("events");
const fs = require("fs/promises");
const http = require("http");
const { Worker } = require("worker_threads");

// A module with one page of memory, and a function `f` that loads from the address that it is given.
const LOADER =
  "0061736d01000000" + "01060160017f017f" + "03020100" + "0503010001" + "07050101660000" +
  "0a0901070020002802000b";

async function main() {
  const counter = new Int32Array(new SharedArrayBuffer(4));
  const code = `const { workerData } = require("worker_threads");
    for (let i = 0; i < 50000; i++) Atomics.add(workerData, 0, new Array(100).fill(1)[i % 100]);`;
  const start = () => new Worker(code, { eval: true, workerData: counter });
  await Promise.all([start(), start()].map((worker) => once(worker, "exit")));
  console.log(counter[0]);

  const { instance } = await WebAssembly.instantiate(Buffer.from(LOADER, "hex"));
  try {
    instance.exports.f(65536);
  } catch (error) {
    console.log(instance.exports.f(65532), error.name);
  }

  const server = http.createServer((request, reply) => reply.end(request.url.repeat(100000)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const [reply] = await once(http.get({ host: "127.0.0.1", port, path: "/abc", agent: false }), "response");
  await fs.writeFile("/tmp/reply", reply);
  server.close();
  console.log(execFileSync("wc", ["-c", "/tmp/reply"]).toString().trim());
  console.log(require("os").cpus().length, "CPUs");
}

main();
