// Runs the app's TypeScript on the jobs of jobs.json. What is native to a phone only notes what it is asked.

const fs = require("fs");
const Module = require("module");

const tools = process.argv[2];
const ts = require(`${tools}/node_modules/typescript`);
const options = { compilerOptions: { module: "commonjs", target: "es2022" } };
require.extensions[".ts"] = (module, file) =>
  module._compile(ts.transpileModule(fs.readFileSync(file, "utf8"), options).outputText, file);

// The date that stored prompts have.
globalThis.Date = class extends Date {
  constructor() {
    super(2024, 6, 26);
  }
};
console.warn = () => {};

let job;
const tensor = () => ({ dispose() {}, copyTo() {}, setData() {} });
const readConfig = async () => JSON.stringify(job.config);
const native = {
  "@huggingface/jinja": { Template: function (text) { return new (require(`${tools}/node_modules/jinja-${job.jinja}`).Template)(text); } },
  "react-native-worklets": {
    createWorkletRuntime() {},
    createSynchronizable() {},
    runOnRuntimeAsync: async (_, work, input) => work(input),
  },
  "react-native-blob-util": { default: { fs: { readFile: readConfig } } },
  "/imagePreprocessor": { createImagePreprocessor: () => ({ process: tensor, dispose() {} }) },
  "/fsmnVoiceActivityDetection": { createFsmnVoiceActivityDetector: tensor },
  "/ResourceFetcher": { ResourceFetcher: { fetch: async (_, ...paths) => paths, fs: { readAsString: readConfig } } },
  "utils/llm": {},
};
const load = Module._load;
Module._load = (name, ...rest) => Object.entries(native).find(([end]) => name.endsWith(end))?.[1] ?? load(name, ...rest);

const jsi = (globalThis.__rnexecutorch_jsi__ = {
  createTensor: tensor,
  loadModel: (path) => ({ schema: job.schemas?.[path] ?? job.schema, dispose() {} }),
  nlp: { loadTokenizer: () => ({ tokenToId: () => 0, getVocabSize: () => 1, dispose() {} }) },
  llm: {},
});

/** The pieces of the last prompt, with null for an image, and what the user sees of the last reply. */
const chats = {
  async "0.9"({ system, turns, has_image }) {
    let pieces;
    const answer = (prompt) => ((pieces = prompt), `Yes.${job.stop}`);
    globalThis.loadLLM = async () => ({
      reset() {},
      generate: (prompt) => answer([prompt]),
      generateMultimodal: (prompt, _, { imageToken }) =>
        answer(prompt.split(imageToken).flatMap((text) => [null, text]).slice(1)),
    });
    const controller = new (require(`${tools}/0.9/src/controllers/LLMController.ts`).LLMController)({});
    await controller.load({ model: { modelSource: "model", tokenizerSource: "words", tokenizerConfigSource: "config" } });
    const messages = turns.map((content, place) => ({ role: place % 2 ? "assistant" : "user", content }));
    if (has_image) messages[0].mediaPath = "image.png";
    const reply = await controller.generate(system ? [{ role: "system", content: system }, ...messages] : messages);
    return { pieces, reply };
  },

  async "0.10"({ system, turns, has_image }) {
    let [cache, pieces, reply] = [[], [], []];
    const read = (prompt) => {
      if (prompt === "") throw new Error("the runner aborts on an empty prompt");
      cache.push(...[prompt].flat().map((piece) => (typeof piece === "string" ? piece : null)));
    };
    jsi.llm.createLLMRunner = () => ({
      prefill: read,
      generate(prompt, _, onToken) {
        read(prompt);
        pieces = [...cache];
        reply.forEach((token) => (cache.push(token), onToken(token)));
      },
      reset: (position = 0) => (cache = cache.slice(0, position)),
      getKVCacheState: () => ({ pos: cache.length }),
      dispose() {},
    });
    const image = { visionToken: job.visionToken, targetShape: [3, 1, 1] };
    const session = await require(`${tools}/0.10/src/extensions/llm/tasks/llmChatSession.ts`).createLLMChatSession(
      { modalities: ["image"], preprocessorConfig: { image } },
      { initialMessages: system ? [{ role: "system", content: system }] : [] },
    );
    for (let place = 0; place < turns.length; place += 2) {
      reply = place + 1 < turns.length ? [turns[place + 1]] : ["Yes.", job.stop];
      await session.sendMessage(has_image && place === 0 ? [{ kind: "image" }, turns[0]] : turns[place]);
    }
    return { pieces, reply: session.getHistory().at(-1).content };
  },
};

/** A task of 0.10 matches a file's schema against its own as it loads. */
async function open({ task: [file, create], labels, options }) {
  const config = { supportedLanguages: ["en"], modelOpts: { labels: Array(labels) }, ...options };
  await require(`${tools}/0.10/src/extensions/${file}.ts`)[create](config);
  return {};
}

(async () => {
  const results = [];
  for (job of require("./jobs.json")) {
    results.push(await (job.task ? open(job) : chats[job.app](job.conversation)).catch((error) => ({ error: `${error.message}` })));
  }
  console.log(JSON.stringify(results));
})();
