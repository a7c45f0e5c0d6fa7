// Everything from the model or the visitor reaches the page through textContent, never as HTML.
const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const euros = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" }).format;

// crypto.randomUUID would be missing on a page that is neither local nor served over HTTPS.
const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
const visit = `visits/${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
const TOOLS = { look_up_order: "Looking up the order", refund: "Refund" };

const asked = new Set();
let running = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function addToLog(entry) {
  byId("log").append(entry);
  scrollLog();
  return entry;
}

function scrollLog() {
  byId("log").scrollTop = byId("log").scrollHeight;
}

async function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const request = { method: "POST", headers, body: JSON.stringify(body), signal };
  const response = await fetch(`${visit}/${path}`, request);
  if (response.ok) return response;
  const { error, detail } = await response.json().catch(() => ({}));
  throw new Error(error?.message ?? detail?.[0]?.msg ?? detail ?? response.statusText);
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
      if (!line.startsWith("data:")) continue;
      const data = JSON.parse(line.slice("data:".length));
      if (name === "error") throw new Error(data.message);
      yield [name, data];
      if (name === "result") return;
    }
  }
  throw new Error("The connection was lost.");
}

async function refreshOrders() {
  const state = await (await fetch(visit)).json();
  const rows = Object.entries(state.orders).map(([id, order]) => {
    const name = element("span", "", order.item, element("small", "", `${id} · ${euros(order.euros)}`));
    return element("li", "", name, element("span", `badge ${order.status}`, order.status));
  });
  byId("orders").replaceChildren(...rows);
  return state;
}

// An event holds only the tool's name, so the page asks the app what is to be refunded.
async function askAboutRefunds(isWaiting) {
  while (isWaiting()) {
    const { orders, question } = await refreshOrders();
    if (isWaiting() && question && !asked.has(question.id)) {
      asked.add(question.id);
      addToLog(questionCard(question, orders));
    }
    await pause(250);
  }
}

function questionCard(question, orders) {
  const id = question.arguments.order_id.toUpperCase();
  const what = id in orders ? `${euros(orders[id].euros)} for ${orders[id].item} (${id})` : id;
  const yes = element("button", "primary", "Confirm refund");
  const no = element("button", "", "Decline");
  const card = element("div", "question", element("p", "", `Refund ${what}?`), yes, no);
  for (const [button, approved] of [[yes, true], [no, false]]) {
    button.onclick = async () => {
      card.replaceWith(element("p", "note", `You ${approved ? "confirmed" : "declined"}: ${what}`));
      await post(`calls/${question.id}`, { approved }).catch(showError);
    };
  }
  return card;
}

function showError(error) {
  addToLog(element("p", "note failed", error.message));
}

async function readReply(response) {
  let bubble = null;
  const tools = [];
  try {
    for await (const [name, data] of events(response)) {
      if (name === "delta") {
        bubble ??= addToLog(element("p", "assistant"));
        bubble.append(data.text);
        scrollLog();
      } else if (name === "tool_call") {
        bubble = null;
        const entry = addToLog(element("p", "tool running", TOOLS[data.name]));
        if (tools.push({ name: data.name, entry }) === 1) {
          askAboutRefunds(() => tools.length > 0).catch(() => {});
        }
      } else if (name === "tool_result") {
        const [{ entry }] = tools.splice(tools.findIndex((tool) => tool.name === data.name), 1);
        entry.classList.remove("running");
        refreshOrders();
      } else {
        const dropped = data.dropped_messages;
        byId("trimmed").textContent = dropped ? `The model no longer sees the ${dropped} oldest messages.` : "";
      }
    }
  } finally {
    for (const { entry } of tools.splice(0)) entry.classList.remove("running");
    for (const card of document.querySelectorAll(".question")) card.remove();
  }
}

function setBusy(isBusy) {
  byId("chat").ariaBusy = isBusy;
  byId("send").hidden = isBusy;
  byId("stop").hidden = !isBusy;
  byId("write").disabled = isBusy;
}

async function say(text) {
  if (running || !text.trim()) return;
  running = new AbortController();
  byId("message").value = "";
  byId("ideas").hidden = true;
  addToLog(element("p", "user", text));
  setBusy(true);
  try {
    await readReply(await post("chat", { text }, running.signal));
  } catch (error) {
    if (running.signal.aborted) addToLog(element("p", "note", "Stopped."));
    else showError(error);
  }
  running = null;
  setBusy(false);
  scrollLog();
  refreshOrders();
}

function fillTicket(data) {
  for (const field of byId("fields").querySelectorAll("output")) {
    field.textContent = data[field.id] === null ? "none" : (data[field.id] ?? "");
  }
}

function reportTicket(state, text) {
  byId("ticket").dataset.state = state;
  byId("status").textContent = text;
  byId("write").disabled = state === "writing";
}

async function writeTicket() {
  fillTicket({});
  reportTicket("writing", "Writing…");
  try {
    for await (const [name, data] of events(await post("ticket"))) {
      fillTicket(name === "result" ? data.value : data);
      if (name === "result") reportTicket("done", `Valid, in ${data.total_seconds.toFixed(1)} s.`);
    }
  } catch (error) {
    reportTicket("failed", error.message);
  }
}

async function watchHealth() {
  try {
    const { healthy, in_flight } = await (await fetch("health")).json();
    byId("health").textContent = healthy ? `${in_flight} in flight` : "engine down";
  } catch {
    byId("health").textContent = "server down";
  }
  setTimeout(watchHealth, 1000);
}

byId("say").addEventListener("submit", (event) => {
  event.preventDefault();
  say(byId("message").value);
});
for (const idea of byId("ideas").children) idea.addEventListener("click", () => say(idea.textContent));
byId("stop").addEventListener("click", () => running?.abort());
byId("write").addEventListener("click", writeTicket);

watchHealth();
refreshOrders();
