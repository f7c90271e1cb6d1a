// Everything from the server goes in through textContent, so that users' text stays text.
const $ = (id) => document.getElementById(id);
const show = (id, text) => ($(id).textContent = text);

// Returns the reply, or null after showing the problem.
async function call(section, method, path, body) {
  try {
    const response = await fetch(`api/${path}`, {
      method,
      headers: { "X-User": $("user").value, "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    const reply = response.status === 204 ? {} : await response.json();
    if (response.ok && response.status !== 202) return reply;
    show(`${section}-problem`, `${response.status}: ${reply.detail}`);
  } catch {
    show(`${section}-problem`, "The application does not answer.");
  }
  return null;
}

async function change(path, body) {
  show("dashboard-problem", "");
  await call("dashboard", "PUT", `projects/1/${path}`, body);
  await drawDashboard();
}

function taskItem(task) {
  const item = document.createElement("li");
  item.textContent = task.title;
  for (const [label, verdict] of [["Approve", "APPROVED"], ["Reject", "REJECTED"]]) {
    const button = item.appendChild(document.createElement("button"));
    button.textContent = label;
    button.onclick = () => change(`tasks/${task.id}/review`, { verdict });
  }
  return item;
}

async function drawDashboard() {
  const reply = await call("dashboard", "GET", "projects/1/dashboard");
  $("dashboard").hidden = !reply;
  if (!reply) return;
  const { figures } = reply;
  show("project", `${reply.project}, as ${figures.role.toLowerCase()}`);
  for (const name of ["total", "pending", "approved", "rejected"]) show(name, figures[name]);
  show("computed", `Computed at ${new Date(figures.computedAt).toLocaleTimeString()} (${reply.source.toLowerCase()})`);
  $("next").replaceChildren(...figures.next.map(taskItem));
  $("roles").hidden = figures.role !== "OWNER";
}

async function drawShop() {
  const reply = await call("shop", "GET", `shops/${$("shop-id").value}?strategy=${$("strategy").value}`);
  show("shop", reply ? reply.shop.name : "");
  show("shop-source", reply ? `version ${reply.shop.version} (${reply.source.toLowerCase()})` : "");
  const seen = reply && (await call("shop", "POST", `shops/${reply.shop.id}/views`));
  show("shop-views", seen ? `viewed ${seen.views} times` : "");
}

$("user").onchange = $("reload").onclick = () => {
  show("dashboard-problem", "");
  drawDashboard();
};
for (const button of $("roles").querySelectorAll("button")) {
  button.onclick = () => change("members/reviewer-1", { role: button.dataset.role });
}
$("find").onsubmit = $("save").onsubmit = async (event) => {
  event.preventDefault();
  show("shop-problem", "");
  if (event.target === $("save")) {
    await call("shop", "PUT", `shops/${$("shop-id").value}`, { name: $("shop-name").value });
  }
  await drawShop();
};

drawDashboard();
drawShop();
