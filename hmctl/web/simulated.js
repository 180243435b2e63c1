// The page that `hmctl sim --html` writes.

import { byId, showDetails } from "./dom.js";
import { MeshView } from "./mesh.js";
import { Player } from "./player.js";

/** @type {{mesh: import("./mesh.js").Mesh, election: import("./player.js").Election, steps: number}} */
const { mesh, election, steps } = JSON.parse(byId("data").textContent ?? "");

/** @type {MeshView} */
const view = new MeshView(mesh, (index) => {
  const sent = election.hops.filter((hop) => hop.from === index).length;
  showDetails([...view.facts(index), ["Sent", `${sent} messages`]]);
});
new Player(view).open(election);
document.title = byId("headline").textContent =
  `The ${mesh.algorithm} election on ${mesh.nodes.length} nodes`;
byId("subline").textContent = `Simulated: ${election.hops.length} messages in ${steps} steps, one step a hop`;
