// Everything from the model or the schema reaches the page through textContent, never as HTML.
const byId = (id) => document.getElementById(id);
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

const fields = new Map();
let running = null;

function field(key) {
  if (!fields.has(key)) {
    const label = document.createElement("label");
    const output = document.createElement("output");
    label.textContent = key.replaceAll("_", " ");
    label.htmlFor = output.id = `field-${fields.size}`;
    output.name = key;
    byId("fields").append(label, output);
    fields.set(key, output);
  }
  return fields.get(key);
}

function layOutForm() {
  const schema = JSON.parse(byId("schema").value);
  fields.clear();
  byId("fields").replaceChildren();
  Object.keys(schema?.properties ?? {}).forEach(field);
  return schema;
}

function fill(data) {
  for (const [key, value] of Object.entries(isObject(data) ? data : { value: data })) {
    field(key).textContent = typeof value === "string" ? value : JSON.stringify(value);
  }
}

function report(state, text) {
  document.body.dataset.state = state;
  byId("status").textContent = text;
  byId("start").disabled = state === "writing";
  byId("stop").disabled = state !== "writing";
}

// EventSource cannot POST, and it would reconnect and so generate again.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let name = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice("event:".length).trim();
      if (line.startsWith("data:")) yield [name, JSON.parse(line.slice("data:".length))];
    }
  }
}

async function extract(signal) {
  const response = await fetch("generate", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({
      prompt: `Fill in the form from this message.\n\n${byId("prompt").value}`,
      schema: layOutForm(),
      max_tokens: byId("limit").valueAsNumber,
      stream: true,
    }),
    signal,
  });
  if (!response.ok) throw new Error((await response.json()).error.message);
  for await (const [name, data] of events(response)) {
    if (name === "partial") fill(data);
    if (name === "error") throw new Error(data.message);
    if (name === "result") return data;
  }
  throw new Error("The connection was lost.");
}

async function watchHealth() {
  try {
    const { healthy, in_flight } = await (await fetch("health")).json();
    byId("health").textContent = healthy ? `${in_flight} in flight` : "engine down";
  } catch {
    byId("health").textContent = "server down";
  }
  setTimeout(watchHealth, 500);
}

byId("ask").addEventListener("submit", async (event) => {
  event.preventDefault();
  running = new AbortController();
  report("writing", "Writing…");
  try {
    const { value, usage, total_seconds } = await extract(running.signal);
    fill(value);
    report("done", `Valid. ${usage.completion_tokens} tokens in ${total_seconds.toFixed(1)} s.`);
  } catch (error) {
    if (running.signal.aborted) report("stopped", "Stopped. The fields are not validated.");
    else report("failed", error instanceof SyntaxError ? `Not JSON: ${error.message}` : error.message);
  }
});
byId("stop").addEventListener("click", () => running.abort());

watchHealth();
layOutForm();
