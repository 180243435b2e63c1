// The honeycomb: its nodes, links and rings.

import { byId, svg } from "./dom.js";

/**
 * @typedef {[number, number, number]} Position
 * @typedef {[number, number]} Point
 * @typedef {{name: string, id: number, position: Position, rings: number[]}} MeshNode
 * @typedef {object} Mesh
 * @property {string} algorithm
 * @property {string[]} phases An empty name marks a phase that the algorithm does not have.
 * @property {MeshNode[]} nodes
 * @property {[number, number][]} links Each by its two ends in `nodes`.
 * @property {Position[][]} rings Each from its accumulator.
 */

const LINK_LENGTH = 100;
/** Rings share links, so each is drawn this far inside its own. */
const RING_INSET = 13;
/** With more nodes than this, their names would be too small to read. */
const MOST_NAMED = 150;
const NAME_LENGTH = 5;

/**
 * @param {Position} position
 * @returns {Point}
 */
function place([x, y, z]) {
  return [((x - y) * LINK_LENGTH * Math.sqrt(3)) / 2, (z - (x + y) / 2) * LINK_LENGTH];
}

/**
 * The corners of a ring, moved inward. Its sides meet at 120°, so the two normals sum to √3.
 * @param {Point[]} corners
 * @returns {Point[]}
 */
function inset(corners) {
  return corners.map(([x, y], index) => {
    const [beforeX, beforeY] = corners[(index + corners.length - 1) % corners.length];
    const [afterX, afterY] = corners[(index + 1) % corners.length];
    const scale = RING_INSET / (1.5 * LINK_LENGTH);
    return [x + (afterY - beforeY) * scale, y - (afterX - beforeX) * scale];
  });
}

export class MeshView {
  /**
   * @param {Mesh} mesh
   * @param {(index: number) => void} onChoose
   */
  constructor(mesh, onChoose) {
    this.mesh = mesh;
    this.root = byId("mesh");
    this.points = mesh.nodes.map((node) => place(node.position));
    this.dense = mesh.nodes.length > MOST_NAMED;
    /** @type {number | undefined} */
    this.chosen = undefined;
    this.root.classList.toggle("dense", this.dense);
    this.rings = mesh.rings.map((ring, index) => this.drawRing(ring, index));
    this.links = mesh.links.map(([one, other]) => svg(this.root, "path", { d: this.line(one, other) }));
    this.bridges = svg(this.root, "path", { class: "bridge" });
    this.trail = svg(this.root, "path");
    this.nodes = mesh.nodes.map((node, index) => this.drawNode(node, index, onChoose));
    this.messages = svg(this.root, "g");
    this.frame();
    const showRings = byId("show-rings");
    showRings.onchange = () => this.root.classList.toggle("no-rings", !showRings.matches(":checked"));
    // Under six nodes make up no ring.
    this.root.classList.toggle("ringless", mesh.nodes.length < 6);
  }

  /**
   * A path from one node to another.
   * @param {number} from
   * @param {number} to
   * @returns {string}
   */
  line(from, to) {
    return `M${this.points[from]}L${this.points[to]}`;
  }

  /**
   * Gives every node its state. A link to a node that is down is idle, not broken.
   * @param {string[]} states
   * @param {(one: number, other: number) => boolean} works
   * @returns {void}
   */
  paint(states, works) {
    /** @type {(element: Element, name: string) => void} */
    const setClass = (element, name) => {
      // Touching only what has changed keeps a large mesh smooth.
      if (element.getAttribute("class") !== name) element.setAttribute("class", name);
    };
    for (const [index, node] of this.nodes.entries()) {
      setClass(node, `node ${states[index]}${index === this.chosen ? " chosen" : ""}`);
    }
    for (const [index, [one, other]] of this.mesh.links.entries()) {
      const idle = states[one] === "unreachable" || states[other] === "unreachable";
      setClass(this.links[index], `link ${idle ? "idle" : works(one, other) ? "" : "broken"}`);
    }
  }

  /**
   * Draws each bridge as an arc, so that it does not hide the links of a row.
   * @param {[number, number][]} bridges
   * @returns {void}
   */
  span(bridges) {
    const arcs = bridges.map(([one, other]) => {
      const [[x1, y1], [x2, y2]] = [this.points[one], this.points[other]];
      const bend = [(x1 + x2) / 2 + (y2 - y1) / 5, (y1 + y2) / 2 - (x2 - x1) / 5];
      return `M${x1},${y1}Q${bend} ${x2},${y2}`;
    });
    this.bridges.setAttribute("d", arcs.join(""));
  }

  /**
   * The rows that describe a node whatever it is doing.
   * @param {number} index
   * @returns {[string, string][]}
   */
  facts(index) {
    const { name, id, position, rings } = this.mesh.nodes[index];
    return [
      ["Name", name],
      ["ID", `${id}`],
      ["Position", position.join(", ")],
      ["Ring", rings.join(" and ")],
    ];
  }

  /**
   * @param {number} index
   * @returns {void}
   */
  choose(index) {
    this.chosen = index;
    for (const [nth, node] of this.nodes.entries()) node.classList.toggle("chosen", nth === index);
    for (const [nth, ring] of this.rings.entries()) {
      ring.classList.toggle("chosen", this.mesh.nodes[index].rings.includes(nth + 1));
    }
  }

  /**
   * @param {SVGElement} element
   * @param {number} ring
   * @returns {SVGElement}
   */
  tint(element, ring) {
    element.style.setProperty("--hue", `${165 + (125 * ring) / this.mesh.rings.length}`);
    return element;
  }

  /**
   * @param {Position[]} ring
   * @param {number} index
   * @returns {SVGElement}
   */
  drawRing(ring, index) {
    return this.tint(
      svg(this.root, "polygon", { class: "ring", points: inset(ring.map(place)).join(" ") }),
      index,
    );
  }

  /**
   * @param {MeshNode} node
   * @param {number} index
   * @param {(index: number) => void} onChoose
   * @returns {SVGElement}
   */
  drawNode({ name, position }, index, onChoose) {
    const transform = `translate(${this.points[index]})`;
    const node = svg(this.root, "g", { transform, tabindex: 0, role: "button", "aria-label": name });
    const accumulates = this.mesh.rings.findIndex((ring) => `${ring[0]}` === `${position}`);
    if (accumulates >= 0)
      this.tint(svg(node, "circle", { class: "halo", r: this.dense ? 42 : 35 }), accumulates);
    svg(node, "circle", { class: "disc", r: 28 });
    svg(node, "title").textContent = name;
    const letters = [...name];
    const label = letters.length > NAME_LENGTH ? `…${letters.slice(2 - NAME_LENGTH).join("")}` : name;
    if (!this.dense) svg(node, "text").textContent = label;
    node.onclick = () => {
      this.choose(index);
      onChoose(index);
    };
    node.onkeydown = (event) => {
      if (event.key === "Enter") node.dispatchEvent(new Event("click"));
    };
    return node;
  }

  /**
   * Fits the rings into view, but keeps a small mesh from being blown up.
   * @returns {void}
   */
  frame() {
    const corners = this.mesh.rings.flat().map(place);
    const [across, down] = [0, 1].map((axis) => Math.max(200, ...corners.map((corner) => corner[axis])) + 62);
    this.root.setAttribute("viewBox", `${-across} ${-down} ${2 * across} ${2 * down}`);
  }
}
