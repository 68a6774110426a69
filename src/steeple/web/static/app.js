// The server draws every page. This fetches a page again, and swaps in the parts that have changed.
const byId = (id, page = document) => page.getElementById(id);
const pause = milliseconds => new Promise(done => setTimeout(done, milliseconds));
const SHORTEST_REST = 1500, REST_FOR_WORK = 60, LONGEST_REST = 15000;

async function fetchPage(options) {
  try {
    const answer = await fetch(location.pathname, options);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    byId("offline").hidden = answer.status !== 403;
    return answer.ok || answer.status === 400 ? page : null;
  } catch {
    byId("offline").hidden = false;
    return null;
  }
}

// What the person has typed, ticked, opened, scrolled to or focused on outlasts a swap.
function swap(old, fresh, keepInputs) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const caret = focused?.selectionStart, before = [...old.querySelectorAll("[id]")];
  const scrolled = [...old.querySelectorAll(".scroll")].map(each => [each.scrollLeft, each.scrollTop]);
  const region = [...old.querySelectorAll(".scroll")].indexOf(focused);
  old.replaceChildren(...fresh.childNodes);
  for (const was of before) {
    const now = byId(was.id);
    if (now && was.tagName === "DETAILS") now.open ||= was.open;
    if (now && was.tagName === "INPUT" && keepInputs) Object.assign(now, { value: was.value, checked: was.checked });
  }
  const regions = old.querySelectorAll(".scroll");
  regions.forEach((each, i) => each.scrollTo(...(scrolled[i] ?? [0, 0])));
  if (!focused) return;
  const target = regions[region] ?? byId(focused.id) ?? old.querySelector("a, button");
  target?.focus({ preventScroll: true });
  if (caret != null && target?.selectionStart != null) target.setSelectionRange(caret, caret);
}

let plotly, drawn = "{}";
async function draw(text) {
  if (text === drawn) return;
  drawn = text;
  plotly ??= new Promise(done => document.head.append(
    Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload: done })));
  await plotly;
  const figures = JSON.parse(text);
  for (const holder of document.querySelectorAll("[data-figure]")) holder.hidden = !figures[holder.dataset.figure];
  for (const [id, { data, layout }] of Object.entries(figures)) {
    const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
    await Plotly.react(id, data, { ...layout, dragmode, uirevision: id }, { responsive: true, displayModeBar: false });
    if (Math.abs(byId(id)._fullLayout.width - byId(id).clientWidth) > 1) Plotly.Plots.resize(id);
  }
}

// It rests for far longer than an update takes, so that watching costs a search next to nothing.
async function follow() {
  const last = new Map([...document.querySelectorAll("[data-live]")].map(part => [part, part.innerHTML]));
  await draw(byId("figures").textContent);
  let live = "poll" in document.body.dataset, rest = 1000;
  while (live) {
    await pause(rest);
    while (document.hidden || document.querySelector("[aria-busy]") || String(getSelection())) await pause(300);
    await plotly;
    const began = performance.now(), loading = !plotly, page = await fetchPage();
    if (!page) continue;
    for (const [part, html] of last) {
      const fresh = byId(part.id, page);
      if (!fresh || fresh.innerHTML === html) continue;
      last.set(part, fresh.innerHTML);
      swap(part, fresh, true);
    }
    document.title = page.title;
    await draw(byId("figures", page).textContent);
    live = "poll" in page.body.dataset;
    rest = Math.min(Math.max(SHORTEST_REST, loading ? 0 : REST_FOR_WORK * (performance.now() - began)), LONGEST_REST);
  }
}

// Each change first brings the YAML and the form into step, and is then checked in full, which takes a second or two.
function edit(form) {
  let changes = 0, rebuild = false, working = false;
  const post = action => {
    const body = new URLSearchParams(new FormData(form));
    body.set("do", action);
    return fetchPage({ method: "POST", body });
  };
  async function settle() {
    if (working) return;
    working = true;
    const seen = changes, page = await post("preview");
    working = false;
    if (seen !== changes) return settle();
    if (!page) return;
    const text = byId("shown", page).value;
    byId("shown").value = text;
    shown = seen;
    if (byId("yaml").value !== text) byId("yaml").value = text;
    if (rebuild) swap(byId("groups"), byId("groups", page), false);
    rebuild = false;
    await pause(400);
    const checked = seen === changes && await post("validate");
    if (!checked || seen !== changes) return;
    for (const slot of document.querySelectorAll("[data-message]")) {
      slot.replaceChildren(...(byId(slot.id, checked)?.childNodes ?? []));
      if (slot.textContent && slot.closest("details")) slot.closest("details").open = true;
    }
  }
  let timer, leaving = false, shown = 0;
  // What has been typed in the form has to reach the YAML before that is typed in.
  byId("yaml").addEventListener("focus", () => shown !== changes && (clearTimeout(timer), settle()));
  addEventListener("beforeunload", event => {
    if (!leaving && (shown !== changes || byId("yaml").value !== byId("seen").value)) event.preventDefault();
    leaving = false;
  });
  form.addEventListener("input", ({ target }) => {
    changes += 1;
    rebuild ||= ["yaml", "agent.algorithm:value"].includes(target.id);
    clearTimeout(timer);
    timer = setTimeout(settle, target.matches("select, [type=checkbox]") ? 0 : 600);
  });
  form.addEventListener("submit", event => {
    leaving = event.submitter?.value !== "validate";
    if (!leaving) event.preventDefault(), settle();
  });
}

// A slow request says that it is under way, and cannot be sent twice.
addEventListener("submit", event => {
  const button = event.submitter;
  if (event.defaultPrevented || !button || !("busy" in button.dataset)) return;
  if (document.querySelector("[aria-busy]")) return event.preventDefault();
  button.setAttribute("aria-busy", "true");
  if (button.dataset.busy) button.textContent = button.dataset.busy;
});
addEventListener("pageshow", event => event.persisted && location.reload());

byId("file")?.addEventListener("change", async ({ target: { files: [file], form } }) => {
  if (!file) return;
  Object.assign(form.elements.name, { value: file.name });
  Object.assign(form.elements.source, { value: await file.text() });
  form.submit();
});
if (byId("editor")) edit(byId("editor"));
follow();
