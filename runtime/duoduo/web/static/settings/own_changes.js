// A setting that the owner changes here needs no second look in the notice of changed settings.

import { operate } from "../core/daemon.js";
import { Shared } from "../core/ui.js";

export const settingUp = new Shared(0); // How many such changes are under way.

// Runs an operation, and accepts the new changes that `isMeant` knows to be its own.
export async function setUp(isMeant, name, values, options) {
  // One that was waiting already may merge with ours, as an address does with its key.
  const isMixed = (await operate("settings changes")).some(isMeant);
  settingUp.set(settingUp.value + 1);
  try {
    const result = await operate(name, values, options);
    const changes = await operate("settings changes");
    const ids = changes.filter(isMeant).map((each) => each.id);
    if (ids.length && !isMixed) await operate("settings accept", { ids });
    return result;
  } finally {
    settingUp.set(settingUp.value - 1);
  }
}

export function inArea(area) {
  return (change) => change.area === area;
}
