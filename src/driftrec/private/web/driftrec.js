// driftrec's browser client: it loads a pack, and personalises from it on this device.
// Fetching the pack is the only request that it ever makes. It is one file, so that a site copies one.

const FORMAT = 1;
const LARGEST = 256 << 20; // bytes, unpacked
const ABSENT = -1;
const WHOLE = { U8: Uint8Array, U16: Uint16Array, U32: Uint32Array };

export class PackError extends Error {
  name = "PackError";
}

/** Fetch a pack that `driftrec pack` wrote. */
export async function loadPack(url) {
  const response = await fetch(url);
  if (!response.ok) throw new PackError(`Cannot load the pack ${url}: HTTP ${response.status}.`);
  return readPack(await response.arrayBuffer());
}

/** A pack from the bytes of its file. */
export async function readPack(bytes) {
  try {
    return new Pack(new Tensors(await unpacked(bytes)));
  } catch (error) {
    if (error instanceof PackError) throw error;
    throw new PackError(`This is not a pack, or it is damaged (${error.message}).`, { cause: error });
  }
}

function check(condition, what) {
  if (!condition) throw new Error(what);
}

function unpacked(bytes) {
  let size = 0;
  const limit = new TransformStream({
    transform(chunk, next) {
      check((size += chunk.length) <= LARGEST, "it is too large");
      next.enqueue(chunk);
    },
  });
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream.pipeThrough(limit)).arrayBuffer();
}

const parsed = (bytes) => JSON.parse(new TextDecoder().decode(bytes));
const within = (value, low, high) => typeof value === "number" && value >= low && value <= high;

/** The arrays of a safetensors file, and the forms that a pack stores in them. */
class Tensors {
  constructor(buffer) {
    const length = Number(new DataView(buffer).getBigUint64(0, true));
    this.index = parsed(new Uint8Array(buffer, 8, length));
    this.data = buffer.slice(8 + length);
  }

  array(name, types = WHOLE) {
    const { dtype, data_offsets } = this.index[name] ?? {};
    check(Object.hasOwn(types, dtype), name);
    return new types[dtype](this.data.slice(...data_offsets));
  }

  coded(name, Type = Float64Array) {
    const values = this.array(`${name}.values`, { F64: Float64Array });
    const codes = this.array(`${name}.codes`);
    const numbers = new Type(codes.length);
    for (let k = 0; k < codes.length; k++) check(within((numbers[k] = values[codes[k]]), 0, 1e30), name);
    return numbers;
  }

  /** A sparse matrix. Row r lies from `starts[r]` to `starts[r + 1]`. */
  rows(name, width) {
    const lengths = this.array(`${name}.lengths`);
    const places = Uint32Array.from(this.array(`${name}.steps`));
    const values = this.coded(name);
    const starts = new Float64Array(lengths.length + 1);
    lengths.forEach((length, row) => (starts[row + 1] = starts[row] + length));
    for (let at = 0, place = 0; at < places.length; at++) places[at] = place = (place + places[at]) % width;
    check(starts.at(-1) === places.length && values.length === places.length, name);
    return { count: lengths.length, starts, places, values };
  }
}

/** Activities that share a table. Activity k moves from i to j in proportion to table(i, j) * emphasis(j, k). */
class Family {
  constructor(tensors, number, { activities, bond, width }, size, first) {
    const count = activities.length;
    Object.assign(this, { bond, first, count, source: null, table: new Float64Array(size) });
    const emphasis = (this.emphasis = tensors.coded(`${number}.emphasis`, Float32Array));
    this.floors = tensors.coded(`${number}.floors`);
    this.rows = tensors.rows(`${number}.rows`, width);
    check(this.floors.length === size && this.rows.count === size && emphasis.length === size * count, "an activity");
    check(bond === null ? width === size : within(bond, 0, 1e30) && width <= this.rows.places.length, "the links");
    const masses = (this.masses = new Float64Array(count));
    const peaks = (this.peaks = new Float64Array(size)); // each item's largest share of an activity's emphasis
    for (let at = 0; at < emphasis.length; at++) masses[at % count] += emphasis[at];
    for (let item = 0, at = 0; item < size; item++) {
      for (let k = 0; k < count; k++, at++) peaks[item] = Math.max(peaks[item], emphasis[at] / masses[k]);
    }
    this.members = Array.from({ length: bond === null ? 0 : width }, () => []);
    for (let item = 0; bond !== null && item < size; item++) {
      for (let at = this.rows.starts[item]; at < this.rows.starts[item + 1]; at++) {
        this.members[this.rows.places[at]].push(item);
      }
    }
  }

  /** Set `table` to the source's row, and `scales` to what makes each activity's row add up to 1. */
  startFrom(source) {
    if (source === this.source) return;
    const { table, emphasis, count, bond, rows } = this;
    const floor = source === ABSENT ? 1 : this.floors[source];
    const totals = this.masses.map((mass, k) => floor * (mass - (source === ABSENT ? 0 : emphasis[source * count + k])));
    const link = (item, weight) => {
      table[item] += weight;
      for (let k = 0; k < count; k++) totals[k] += weight * emphasis[item * count + k];
    };
    table.fill(floor);
    if (source !== ABSENT) {
      table[source] = 0;
      for (let at = rows.starts[source]; at < rows.starts[source + 1]; at++) {
        if (bond === null) link(rows.places[at], rows.values[at]);
        else for (const item of this.members[rows.places[at]]) if (item !== source) link(item, bond);
      }
    }
    [this.source, this.scales] = [source, totals.map((total) => (total > 1e-200 ? 1 / total : 0))];
  }

  /** Each activity's probability of a move. */
  probabilities(source, target) {
    this.startFrom(source);
    return Array.from(this.scales, (scale, k) => this.table[target] * this.emphasis[target * this.count + k] * scale);
  }

  /** Make `score` and `addBounds` speak of the item after `source`, for a visitor with these weights. */
  weigh(source, weights) {
    this.startFrom(source);
    this.worth = this.scales.map((scale, k) => scale * weights[this.first + k]);
  }

  score(item) {
    const { emphasis, count, worth } = this;
    let sum = 0;
    for (let k = 0, at = item * count; k < count; k++, at++) sum += worth[k] * emphasis[at];
    return this.table[item] * sum;
  }

  /** Add to each item a number that its score cannot exceed, and that takes far less work. */
  addBounds(bounds) {
    const { table, peaks } = this;
    const total = this.worth.reduce((sum, worth, k) => sum + worth * this.masses[k], 0) * (1 + 1e-9);
    for (let item = 0; item < bounds.length; item++) bounds[item] += total * table[item] * peaks[item];
  }
}

class Pack {
  constructor(tensors) {
    const { format, id, items, families, prior, rule, recent, columns } = parsed(tensors.array("header"));
    if (format > FORMAT) throw new PackError(`The pack has format ${format}: upgrade driftrec.js.`);
    Object.assign(this, { id, items, prior, rule, recent, columns });
    this.activities = families.flatMap((family) => family.activities);
    this.numbers = new Map(items.map((item, number) => [item, number]));
    check(this.numbers.size === items.length, "an item is listed twice");
    check(prior.length === this.activities.length && prior.every((weight) => within(weight, 0, 1)), "the prior");
    check(within(rule.strength, 0, 100) && within(rule.memory, 0, 1) && within(recent, 0, 1000), "the rule");
    this.bounds = new Float64Array(items.length); // scratch space
    let first = 0;
    this.families = families.map((declared, number) => {
      const family = new Family(tensors, number, declared, items.length, first);
      first += family.count;
      return family;
    });
  }

  number(item) {
    return this.numbers.get(String(item)) ?? ABSENT;
  }

  /** What the pack publishes of an item, such as its title; or null. */
  item(item) {
    const number = this.number(item);
    if (number === ABSENT) return null;
    return Object.fromEntries(Object.entries(this.columns).map(([name, values]) => [name, values[number]]));
  }

  /** A function that gives any item's probability of following `source`. The next call replaces it. */
  scorer(source, weights) {
    for (const family of this.families) family.weigh(source, weights);
    return (item) => this.families.reduce((sum, family) => sum + family.score(item), 0);
  }

  row(source, weights) {
    const score = this.scorer(source, weights);
    return this.bounds.map((_, item) => score(item));
  }

  /**
   * This tab's visitor. `prior`, `tilt`, `discount`, `recent` and `state` are as in Python.
   * `storage` is "session", "local" (kept after the tab closes, so ask for consent) or "none".
   */
  visitor(options = {}) {
    return new Visitor(this, options);
  }
}

function setting(value, name, high) {
  if (!within(value, 0, high)) throw new RangeError(`${name} must be a number from 0 to ${high}, not ${value}.`);
  return value;
}

function ruleOf(tilt, discount, own) {
  if (discount != null) {
    if (tilt != null) throw new RangeError("Give tilt or discount, not both: each is a way to forget.");
    return { strength: 1, memory: setting(discount, "discount", 1), relaxes: true };
  }
  if (tilt === undefined) return own;
  return tilt === null ? { strength: 1, memory: 1 } : { strength: setting(tilt, "tilt", 1), memory: 1 - tilt };
}

function priorOf(prior, names) {
  const byName = new Map(Array.isArray(prior) ? prior.map((weight, k) => [names[k], weight]) : Object.entries(prior));
  const unknown = [...byName.keys()].filter((name) => !names.includes(name));
  if (unknown.length) throw new RangeError(`The pack has no activity "${unknown[0]}".`);
  const weights = names.map((name) => setting(byName.get(name) ?? 0, "Each weight of the prior", 1e100));
  const total = weights.reduce((sum, weight) => sum + weight);
  if (!total) throw new RangeError("The prior must give some activity a weight above 0.");
  return weights.map((weight) => weight / total);
}

const several = (items) => (typeof items === "object" && items?.[Symbol.iterator] ? [...items] : [items]);

/** The `n` allowed items of highest score, the earlier of two equals first. */
function best(n, allowed, bounds, scoreOf) {
  const sorted = (found) => found.sort((a, b) => b.score - a.score || a.item - b.item).slice(0, n);
  let found = [];
  let floor = setting(n, "n", Infinity) < 1 ? Infinity : -Infinity;
  for (let item = 0; item < bounds.length; item++) {
    const score = bounds[item] > floor && allowed[item] ? scoreOf(item) : -Infinity;
    if (score > floor && found.push({ item, score }) >= 2 * n) {
      found = sorted(found);
      floor = found.at(-1).score;
    }
  }
  return sorted(found);
}

function drawn(weights, random) {
  const wanted = random() * weights.reduce((sum, weight) => sum + weight);
  let choice = ABSENT;
  for (let k = 0, sum = 0; k < weights.length && sum <= wanted; k++) {
    if (weights[k] > 0) [choice, sum] = [k, sum + weights[k]];
  }
  return choice;
}

/** Its whole state is the weights, the last item, and the recent items, which no list repeats. */
class Visitor {
  #pack;
  #rule;
  #logPrior;
  #mostRecent;
  #storage;
  #key;
  #stored = null; // as this visitor last read or wrote it
  #logWeights;
  #last;
  #recent;

  constructor(pack, { prior, tilt, discount, recent, state, storage = "session", key = "driftrec" }) {
    if (!["session", "local", "none"].includes(storage)) {
      throw new RangeError(`storage must be "session", "local" or "none", not ${storage}.`);
    }
    [this.#pack, this.#storage, this.#key] = [pack, storage, key];
    this.#rule = ruleOf(tilt, discount, pack.rule);
    this.#logPrior = (prior == null ? pack.prior : priorOf(prior, pack.activities)).map(Math.log);
    this.#mostRecent = setting(recent ?? pack.recent, "recent", 1000);
    this.#restore(state);
    if (state != null) this.#save();
  }

  /** One update, from the item or items viewed since the last. Unknown items and reloads count for nothing. */
  observe(items) {
    this.#refresh();
    const { strength, memory, relaxes } = this.#rule;
    const before = this.#logWeights.map(
      (log, k) => (memory ? memory * log : 0) + (relaxes && memory < 1 ? (1 - memory) * this.#logPrior[k] : 0),
    );
    let evidence = null;
    for (const item of several(items).map((each) => this.#pack.number(each))) {
      if (item === ABSENT) continue;
      if (this.#last !== ABSENT && this.#last !== item) {
        const likelihood = this.#pack.families.flatMap((family) => family.probabilities(this.#last, item));
        const together = likelihood.map((probability, k) => (evidence?.[k] ?? 0) + Math.log(probability));
        if (together.some((log, k) => log + before[k] > -Infinity)) evidence = together;
      }
      this.#last = item;
      this.#recent = [item, ...this.#recent.filter((other) => other !== item)].slice(0, this.#mostRecent);
    }
    if (evidence) this.#setWeights(before.map((log, k) => log + (strength ? strength * evidence[k] : 0)));
    this.#save();
  }

  /** Each activity's weight, by name. */
  get posterior() {
    return Object.fromEntries(this.#weights().map((weight, k) => [this.#pack.activities[k], weight]));
  }

  /** Each item's probability of being the next, in the order of `pack.items`. */
  predictive() {
    const weights = this.#weights();
    return this.#pack.row(this.#last, weights);
  }

  /** The `n` best `{item, score}`. `utility` is a column of the pack, or a function of (next, current). */
  recommend(n = 10, { utility, include, exclude } = {}) {
    const [pack, weights] = [this.#pack, this.#weights()];
    const allowed = this.#allowed(include, exclude);
    let found;
    if (utility == null) {
      const score = pack.scorer(this.#last, weights);
      pack.bounds.fill(0);
      for (const family of pack.families) family.addBounds(pack.bounds);
      found = best(n, allowed, pack.bounds, score);
    } else {
      const scores = pack.row(this.#last, weights);
      this.#weigh(scores, utility, allowed);
      found = best(n, allowed, scores, (item) => scores[item]);
    }
    return found.map(({ item, score }) => ({ item: pack.items[item], score }));
  }

  /** Up to `n` different draws of the next item. */
  sample(n = 10, random = Math.random) {
    const row = this.predictive();
    return this.#draws(n, random, () => row);
  }

  /** A draw of the next `n` views: one activity, then a walk along it. */
  sequence(n = 10, random = Math.random) {
    const activity = drawn(this.#weights(), random);
    const only = this.#pack.activities.map((_, k) => Number(k === activity));
    return this.#draws(n, random, (last) => this.#pack.row(last, only));
  }

  /** The whole state. Python's `pack.visitor(state=...)` takes it too. */
  export() {
    this.#refresh();
    return this.#state();
  }

  /** Forget everything, here and in storage. */
  wipe() {
    this.#restore(null);
    this.#withStorage((storage) => storage.removeItem(this.#key));
    this.#stored = null;
  }

  #state() {
    const { id, items } = this.#pack;
    return {
      pack: id,
      log_weights: this.#logWeights.map((log) => (log === -Infinity ? null : log)),
      last: items[this.#last] ?? null,
      recent: this.#recent.map((item) => items[item]),
    };
  }

  /** Weights about another pack's activities mean nothing here, so only the items are kept from it. */
  #restore(state) {
    const pack = this.#pack;
    const logs = state?.pack === pack.id ? state.log_weights.map((log) => log ?? -Infinity) : this.#logPrior;
    if (logs.length !== pack.prior.length || !Number.isFinite(Math.max(...logs))) {
      throw new RangeError("The state's weights do not fit the pack. Start a new visitor.");
    }
    const recent = [...new Set(state?.recent)].map((item) => pack.number(item));
    this.#setWeights(logs);
    this.#last = state?.last == null ? ABSENT : pack.number(state.last);
    this.#recent = recent.filter((item) => item !== ABSENT).slice(0, this.#mostRecent);
  }

  /** Where storage is blocked or full, the visitor lasts as long as the page. */
  #withStorage(use) {
    try {
      if (this.#storage !== "none") use(globalThis[`${this.#storage}Storage`]);
    } catch {}
  }

  #save() {
    this.#withStorage((storage) => {
      const text = JSON.stringify(this.#state());
      storage.setItem(this.#key, text);
      this.#stored = text;
    });
  }

  /** Another page may have gone on since, as when the visitor comes back to this one with the back button. */
  #refresh() {
    this.#withStorage((storage) => {
      const text = storage.getItem(this.#key);
      if (text === this.#stored) return;
      this.#stored = text;
      this.#restore(JSON.parse(text));
    });
  }

  #setWeights(logs) {
    const highest = Math.max(...logs);
    const shift = highest + Math.log(logs.reduce((sum, log) => sum + Math.exp(log - highest), 0));
    this.#logWeights = logs.map((log) => log - shift);
  }

  #weights() {
    this.#refresh();
    return this.#logWeights.map(Math.exp);
  }

  #allowed(include, exclude) {
    const allowed = new Uint8Array(this.#pack.items.length).fill(include == null);
    for (const item of several(include ?? [])) allowed[this.#pack.number(item)] = 1;
    for (const item of several(exclude ?? [])) allowed[this.#pack.number(item)] = 0;
    for (const item of this.#recent) allowed[item] = 0;
    return allowed;
  }

  #weigh(scores, utility, allowed) {
    const { items, columns } = this.#pack;
    if (typeof utility !== "function" && !Object.hasOwn(columns, utility)) {
      throw new RangeError(`The pack has no column "${utility}". It has: ${Object.keys(columns).join(", ")}.`);
    }
    items.forEach((item, number) => {
      if (!allowed[number]) return;
      const value = typeof utility === "function" ? utility(item, items[this.#last] ?? null) : columns[utility][number];
      if (value == null) allowed[number] = 0;
      else if (Number.isFinite(value) || typeof value === "boolean") scores[number] *= value;
      else throw new RangeError(`A utility must be a finite number, and that of "${item}" is "${value}".`);
    });
  }

  #draws(n, random, rowAfter) {
    const [allowed, found] = [this.#allowed(), []];
    for (let last = this.#last; found.length < setting(n, "n", Infinity); ) {
      const row = rowAfter(last).map((probability, item) => probability * allowed[item]);
      if ((last = drawn(row, random)) === ABSENT) break;
      allowed[last] = 0;
      found.push({ item: this.#pack.items[last], score: row[last] });
    }
    return found;
  }
}
