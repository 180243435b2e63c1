// Plays one election, real or simulated, phase by phase.

import { byId, html, svg } from "./dom.js";

/**
 * @typedef {{from: number, to: number, phase: number, step: number, best: number | null}} Hop
 * @typedef {object} Election Nodes are given by their place in the mesh's list.
 * @property {Hop[]} hops
 * @property {number[]} detectors
 * @property {number[]} absent The nodes that took no part.
 * @property {[number, number][]} cut
 * @property {number | null} nominee
 * @property {boolean} ahead Whether it chose a successor, under a sitting leader.
 */

const STEP_MILLISECONDS = 420;
/** However many steps there are, playing them all takes no longer. */
const LONGEST_PLAY_MILLISECONDS = 30000;

/** @type {Record<string, string>} */
const MEANINGS = {
  inform: "A detector tells one node of every other ring.",
  ring: "Messages go round each ring, gathering the highest ID.",
  result: "Each ring's result moves inward, from one accumulator to the next.",
  announce: "The winner is flooded over every link.",
  wake: "A detector has every group woken.",
  group: "Every group gathers its highest ID at once.",
  leaders: "One message goes round the groups, merging their results.",
  circulate: "The winner is passed round to every node.",
};

export class Player {
  /** @param {import("./mesh.js").MeshView} view */
  constructor(view) {
    this.view = view;
    /** @type {Election | undefined} */
    this.election = undefined;
    /** @type {Hop[][]} The messages of each step of each phase, after an empty start. */
    this.frames = [];
    this.shown = 0;
    /** @type {number | undefined} */
    this.timer = undefined;
    this.scrub = /** @type {HTMLInputElement} */ (byId("scrub"));
    byId("play").onclick = () => (this.timer === undefined ? this.play() : this.pause());
    byId("step").onclick = () => this.jump(this.shown + 1);
    byId("back").onclick = () => this.jump(this.shown - 1);
    this.scrub.oninput = () => this.jump(this.scrub.valueAsNumber);
  }

  /**
   * @param {Election} election
   * @returns {void}
   */
  open(election) {
    this.election = election;
    // Phases overlap in time, but none waits for a later one, so this order is a possible one.
    const hops = [...election.hops].sort((a, b) => a.phase - b.phase || a.step - b.step);
    this.frames = [[]];
    for (const [index, hop] of hops.entries()) {
      if (hop.phase !== hops[index - 1]?.phase || hop.step !== hops[index - 1].step) this.frames.push([]);
      this.frames[this.frames.length - 1].push(hop);
    }
    const chips = this.view.mesh.phases.flatMap((name, phase) => (name ? [this.chip(name, phase)] : []));
    byId("phases").replaceChildren(...chips);
    this.scrub.max = `${this.frames.length - 1}`;
    this.reveal(true);
    this.jump(0);
  }

  /** @returns {void} */
  close() {
    this.jump(0);
    this.election = undefined;
    this.reveal(false);
  }

  /**
   * @param {boolean} open
   * @returns {void}
   */
  reveal(open) {
    byId("player").hidden = !open;
    this.view.root.classList.toggle("replaying", open);
  }

  /**
   * The button that names a phase, counts its messages and jumps to it.
   * @param {string} name
   * @param {number} phase
   * @returns {HTMLElement}
   */
  chip(name, phase) {
    const frames = this.frames.filter((frame) => frame[0]?.phase === phase);
    const chip = html("button", `${phase + 1} ${name}`);
    chip.append(html("small", `${frames.flat().length}`));
    chip.className = `phase-${phase}`;
    chip.toggleAttribute("disabled", frames.length === 0);
    chip.onclick = () => this.jump(this.frames.indexOf(frames[0]));
    return chip;
  }

  /** @returns {void} */
  play() {
    const last = this.frames.length - 1;
    const pace = Math.min(STEP_MILLISECONDS, LONGEST_PLAY_MILLISECONDS / last);
    const advance = () => (this.shown < last ? this.show(this.shown + 1, pace) : this.pause());
    if (this.shown === last) this.show(0, pace);
    this.timer = window.setInterval(advance, pace);
    byId("play").textContent = "Pause";
    advance();
  }

  /** @returns {void} */
  pause() {
    window.clearInterval(this.timer);
    this.timer = undefined;
    byId("play").textContent = "Play";
  }

  /**
   * @param {number} frame
   * @returns {void}
   */
  jump(frame) {
    this.pause();
    this.show(Math.max(0, Math.min(frame, this.frames.length - 1)), STEP_MILLISECONDS);
  }

  /**
   * @param {number} frame
   * @param {number} pace
   * @returns {void}
   */
  show(frame, pace) {
    const { view, election } = this;
    if (!election) return;
    this.shown = this.scrub.valueAsNumber = frame;
    const phase = this.frames[frame][0]?.phase;
    const sent = this.frames.slice(0, frame + 1).flat();
    const states = view.mesh.nodes.map(() => "normal");
    for (const node of election.detectors) states[node] = "candidate";
    for (const hop of sent) states[hop.from] = states[hop.to] = hop.phase < 3 ? "candidate" : "normal";
    for (const node of election.absent) states[node] = "unreachable";
    const over = frame === this.frames.length - 1;
    if (over && election.nominee !== null) states[election.nominee] = "leader";
    view.paint(
      states,
      (one, other) => !election.cut.some((ends) => ends.includes(one) && ends.includes(other)),
    );

    const trail = sent.filter((hop) => hop.phase === phase).map((hop) => view.line(hop.from, hop.to));
    view.trail.setAttribute("d", trail.join(""));
    view.trail.setAttribute("class", `trail phase-${phase}`);
    view.messages.replaceChildren();
    for (const hop of this.frames[frame]) this.send(hop, pace);
    for (const chip of byId("phases").children) {
      chip.setAttribute("aria-current", `${chip.className === `phase-${phase}`}`);
    }
    byId("caption").textContent = this.caption(election, phase, over);
  }

  /**
   * Draws a message with the highest ID that it has met, and moves it up to its receiver.
   * @param {Hop} hop
   * @param {number} pace
   * @returns {void}
   */
  send({ from, to, phase, best }, pace) {
    const { points, messages, dense } = this.view;
    const message = svg(messages, "g", { class: `message phase-${phase}` });
    svg(message, "circle", { r: dense ? 44 : 17 });
    if (!dense) svg(message, "text").textContent = best === null || best > 999 ? "" : `${best}`;
    const [start, end] = [0.2, dense ? 1 : 0.58].map((share) => {
      const [x, y] = [0, 1].map(
        (axis) => points[from][axis] + (points[to][axis] - points[from][axis]) * share,
      );
      return `translate(${x}px, ${y}px)`;
    });
    message.style.transform = end;
    if (!matchMedia("(prefers-reduced-motion: reduce)").matches) {
      message.animate({ transform: [start, end] }, { duration: pace * 0.85, easing: "ease-out" });
    }
  }

  /**
   * @param {Election} election
   * @param {number | undefined} phase
   * @param {boolean} over
   * @returns {string}
   */
  caption({ detectors, nominee, ahead, hops }, phase, over) {
    const { nodes, phases } = this.view.mesh;
    if (over) {
      const result = ahead ? "is chosen as the successor" : "is elected";
      const outcome = nominee === null ? "No majority was reached" : `${nodes[nominee].name} ${result}`;
      return `${outcome}, after ${hops.length} messages.`;
    }
    if (phase !== undefined) return `Phase ${phase + 1}. ${MEANINGS[phases[phase]]}`;
    const who =
      detectors.length > 3 ? `${detectors.length} nodes` : detectors.map((d) => nodes[d].name).join(", ");
    return `Started by ${who || "a node that has since gone"}. Press Play, or step through it.`;
  }
}
