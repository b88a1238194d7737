// The server holds the state, and this draws it. Users' text goes in only as text nodes.

const LEAD_SECONDS = 0.3;
const POLL_MS = { working: 100, idle: 1500 };
const KEYS = {
  y: "yes", arrowright: "yes", n: "no", arrowleft: "no", u: "unsure", arrowdown: "unsure",
  " ": "replay", r: "replay", a: "whole", z: "undo", backspace: "undo", s: "skip", c: "correct",
};
const LOST = "The review has stopped, so nothing more can be saved here. Your earlier answers are safe. " +
  "Run the same command again, and open its new address.";

const $ = (id) => document.getElementById(id);
const audio = new AudioContext();
const loaded = new Map(); // clip id → a promise of its sound and picture
let state = null;
let shown = null; // { clip, media }, once there is something to judge
let wanted; // the id of the clip that is shown or on its way
let source = null;
let isBusy = false;
let isLost = false;
let isOver = false;
let pollTimer;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function placed(made, style) {
  Object.assign(made.style, style);
  return made;
}

const percent = (share) => `${Math.round(100 * share)}%`;
const along = (share) => `${100 * Math.min(1, Math.max(0, share))}%`;

function elapsed(seconds, digits = 0) {
  const rounded = Number(seconds.toFixed(digits));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const rest = (rounded % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

function say(id, text) {
  $(id).textContent = text ?? "";
  $(id).hidden = !text;
}

async function call(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let reply;
  try {
    reply = await (await fetch(path, post)).json();
  } catch {
    isLost = true;
    throw new Error(LOST);
  }
  if (isLost) say("notice", null);
  isLost = false;
  if (reply.error) throw Object.assign(new Error(reply.error), { state: reply.state });
  return reply;
}

// Sound

function load(id) {
  if (!loaded.has(id)) {
    const loading = call(`clips/${id}`).then(async (media) => {
      const bytes = Uint8Array.fromBase64?.(media.sound) ?? Uint8Array.from(atob(media.sound), (c) => c.charCodeAt(0));
      return { ...media, sound: await audio.decodeAudioData(bytes.buffer) };
    });
    loading.catch(() => {}); // it is reported when its turn comes
    loaded.set(id, loading);
  }
  return loaded.get(id);
}

function stop() {
  source?.stop();
  source = null;
  $("playhead").hidden = true;
}

/** Between two times in the shown stretch. */
function play(from, to = Infinity) {
  stop();
  if (!shown || audio.state !== "running") return;
  const { sound, seconds, slowing } = shown.media;
  const [first, last] = [Math.min(Math.max(0, from), seconds), Math.min(to, seconds)];
  const [own, began] = [(source = new AudioBufferSourceNode(audio, { buffer: sound })), audio.currentTime];
  own.connect(audio.destination);
  own.onended = () => source === own && stop();
  own.start(0, first * slowing, Math.max(0, last - first) * slowing);
  $("playhead").hidden = false;
  document.dispatchEvent(new CustomEvent("playing", { detail: shown.clip.id }));
  (function follow() {
    if (source !== own) return;
    $("playhead").style.left = along((first + (audio.currentTime - began) / slowing) / seconds);
    requestAnimationFrame(follow);
  })();
}

function replay() {
  if (!shown) return;
  const { clip, media } = shown;
  const lead = LEAD_SECONDS / media.slowing;
  play(clip.start - media.begins - lead, (clip.end ?? Infinity) - media.begins + 2 * lead);
}

// Drawing

async function showClip(clip) {
  wanted = clip?.id;
  shown = null;
  stop();
  $("correction").hidden = true;
  if (clip?.is_named) $("ask").replaceChildren("Is this ", element("b", "", clip.label), "?");
  else $("ask").textContent = clip ? "What is this?" : "No clip is waiting";
  $("yes").hidden = $("no").hidden = Boolean(clip && !clip.is_named);
  $("correct").firstChild.textContent = clip?.is_named ? "Another label " : "Give it a label ";
  $("place").textContent = clip ? `${clip.file} · ${elapsed(clip.start, 1)}` : "";
  $("figure").classList.add("empty");
  $("times").replaceChildren();
  say("cover", null);
  if (!clip) return;
  try {
    const media = await load(clip.id);
    if (wanted !== clip.id) return;
    shown = { clip, media };
    if (!document.hidden) replay();
    drawMedia(clip, media);
  } catch (error) {
    loaded.delete(clip.id);
    if (wanted === clip.id) say("cover", isLost ? LOST : `${error.message}. Press S to skip it, or Space to try again.`);
  }
  drawButtons();
}

function drawMedia(clip, { picture, begins, seconds, top_hz: top, slowing, clock_time: clock }) {
  const end = clip.end ?? begins + seconds;
  $("picture").src = `data:image/png;base64,${picture}`;
  $("before").style.width = along((clip.start - begins) / seconds);
  $("after").style.width = along(1 - (end - begins) / seconds);
  $("figure").classList.remove("empty");
  $("place").textContent = [
    clip.file,
    `${elapsed(clip.start, 1)} to ${elapsed(end, 1)}`,
    clock?.slice(0, 19).replace("T", " "),
    end > begins + seconds + 0.1 && "only its beginning is shown",
    slowing > 1 && `played ${slowing} times slower`,
  ].filter(Boolean).join(" · ");
  const height = (kHz) => Math.sqrt((1000 * kHz) / top);
  const pitches = [0.2, 1, 2, 4, 8, 12, 20, 40, 60, 100, 150].filter((kHz) => height(kHz) > 0.1 && height(kHz) < 0.96);
  $("pitches").replaceChildren(
    ...pitches.map((kHz) => placed(element("span", "", `${kHz} kHz`), { bottom: along(height(kHz)) })),
  );
  const step = Math.ceil(seconds / 8);
  for (let time = step * Math.ceil((begins + seconds / 40) / step); time < begins + seconds * 0.975; time += step) {
    $("times").append(placed(element("span", "", elapsed(time)), { left: along((time - begins) / seconds) }));
  }
  // Browsers play nothing until the page has been touched.
  say("cover", audio.state === "running" ? null : "Press Space or click here to listen.");
}

function drawButtons() {
  for (const id of ["yes", "no", "unsure", "whole", "correct"]) $(id).disabled = !shown;
  for (const id of ["replay", "skip"]) $(id).disabled = !wanted;
  $("undo").disabled = !state.recent.length;
}

function intervalBar(known) {
  const range = placed(element("i", ""), { left: along(known.low), width: along(known.high - known.low) });
  return element("span", "bar", range, placed(element("i", ""), { left: along(known.share) }));
}

const intervalText = ({ low, high }) => (low < high ? ` (${percent(low)} to ${percent(high)})` : "");

function drawLearning({ confirmed, unchecked, is_rough: isRough, precision: known, is_sampling: isSampling }) {
  $("confirmed").textContent = confirmed.toLocaleString();
  $("unchecked").textContent = unchecked
    ? `and ${isRough ? "roughly " : ""}${unchecked.toLocaleString()} more detected, but not checked`
    : "Nothing else is detected so far.";
  const unknown = unchecked ? "Not known yet" : "There are none";
  $("estimate").replaceChildren(
    ...(known ? [element("span", "figure", percent(known.share)), intervalText(known)] : [unknown]),
  );
  $("interval").replaceChildren(known ? intervalBar(known) : "");
  $("basis").textContent = known
    ? `A 95% interval, from the last ${known.sample} drawn at random.`
    : "Each batch after the first has some drawn at random.";
  $("sampling").checked = isSampling;
}

function drawClasses({ classes, labels, queue }) {
  $("classes").replaceChildren(...classes.map(({ label, events, checked, precision: known }) => {
    const counted = element("span", "quiet", `${checked.toLocaleString()} of ${events.toLocaleString()}`);
    const row = element("button", label === queue[0]?.label ? "current" : "", element("b", "", label), counted);
    if (known) row.append(intervalBar(known), element("span", "quiet", `${percent(known.share)} right${intervalText(known)}`));
    row.onclick = () => change("choose", { value: label });
    return row;
  }));
  $("labels").replaceChildren(...labels.map((value) => Object.assign(element("option", ""), { value })));
}

function draw(next) {
  if (isOver || (state && next.revision < state.revision)) return;
  if (next.trouble) say("notice", next.trouble);
  if (next.revision === state?.revision) return;
  state = next;
  document.title = `${state.title} · esc review`;
  $("title").textContent = state.title;
  $("learning").hidden = Boolean(state.classes);
  $("checking").hidden = $("correct").hidden = !state.classes;
  (state.classes ? drawClasses : drawLearning)(state);
  $("counts").replaceChildren(
    ...["yes", "no", "unsure"].map((word) => element("span", word, `${state.counts[word].toLocaleString()} ${word}`)),
  );
  $("recent").replaceChildren(...[...state.recent].reverse().map(({ verdict, file, label, start }) => element(
    "li", "", element("b", verdict, verdict), element("span", "", state.classes ? label : file), elapsed(start),
  )));
  $("table").textContent = `Saved as you go, in ${state.table}`;
  const ids = state.queue.map((clip) => clip.id);
  if (!ids.length || ids[0] !== wanted) showClip(state.queue[0]);
  if (!ids.length) say("cover", state.working ? "Learning from your answers…" : "Nothing is left to ask about here.");
  ids.forEach(load);
  const kept = new Set([...ids, ...state.recent.map((clip) => clip.id)]);
  for (const id of loaded.keys()) if (!kept.has(id)) loaded.delete(id);
  drawButtons();
}

// Asking the server

function pollSoon() {
  clearTimeout(pollTimer);
  if (!isOver) pollTimer = setTimeout(poll, state?.working && !isLost ? POLL_MS.working : POLL_MS.idle);
}

async function poll() {
  try {
    draw(await call("state"));
  } catch (error) {
    if (!isOver) say("notice", error.message);
  }
  pollSoon();
}

/** The page moves on only once the server has the answer on disk. */
async function change(action, body) {
  if (isBusy) return;
  isBusy = true;
  try {
    draw(await call(action, body));
    say("notice", null);
  } catch (error) {
    if (error.state) draw(error.state);
    say("notice", `Not saved. ${error.message}`);
  }
  isBusy = false;
  pollSoon();
}

async function finish() {
  stop();
  isOver = true;
  clearTimeout(pollTimer);
  $("finish").disabled = true;
  $("work").hidden = true;
  $("done").hidden = false;
  $("heading").textContent = "Writing the results…";
  let lines;
  try {
    lines = (await call("finish", {})).lines;
    $("heading").textContent = "Finished";
  } catch (error) {
    lines = [error.message];
    $("heading").textContent = "Not finished";
  }
  if (state?.recent.length) lines.push(`Your answers: ${state.table}`);
  $("summary").replaceChildren(...lines.map((line) => element("p", "", line)));
}

async function listen(action) {
  await audio.resume();
  if (shown) say("cover", null);
  if (shown) action();
  else if (wanted) showClip(state.queue[0]);
}

for (const value of ["yes", "no", "unsure"]) {
  $(value).onclick = () => {
    audio.resume();
    if (shown) change("answer", { id: shown.clip.id, value });
  };
}
$("replay").onclick = () => listen(replay);
$("whole").onclick = () => listen(() => play(0));
$("figure").onclick = (event) => {
  const { left, width } = $("figure").getBoundingClientRect();
  listen($("cover").hidden ? () => play(((event.clientX - left) / width) * shown.media.seconds) : replay);
};
$("undo").onclick = () => change("undo", { id: state.recent.at(-1).id });
$("skip").onclick = () => change("skip", { id: wanted });
$("sampling").onchange = () => change("choose", { value: $("sampling").checked ? "sample" : "mixed" });
$("finish").onclick = finish;
$("correct").onclick = () => {
  $("correction").hidden = false;
  $("label").value = "";
  $("label").focus();
};
$("correction").onsubmit = (event) => {
  event.preventDefault();
  if (shown) change("correct", { id: shown.clip.id, value: $("label").value });
};

// After a click, Space must replay, and not press the same button again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button, #sampling")?.blur());
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") $("correction").hidden = true;
  const isTyping = event.target === $("label") && !$("correction").hidden;
  const isPressing = event.key === " " && event.target.matches("button, #sampling");
  const button = $(KEYS[event.key?.toLowerCase()]);
  if (!button || isOver || isTyping || isPressing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (event.repeat || button.hidden) return; // a key that is held down would answer for clips unheard
  button.classList.add("pressed");
  setTimeout(() => button.classList.remove("pressed"), 120);
  button.click();
});
document.addEventListener("visibilitychange", () => (document.hidden ? stop() : isOver || poll()));
poll();
