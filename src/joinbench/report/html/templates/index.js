// Filters, sorts and shows the site's lists. Text enters the page only as text, never as HTML.
(() => {
  const FILTERS = ["site", "hardware", "transport"];
  const FIRST = { series: 20, sweeps: 10, runs: 25 };
  const COLUMNS = {
    series: { name: "", status: "", result: "long", "last run": "tight" },
    sweeps: { name: "", status: "", result: "long", site: "few", started: "tight" },
    runs: {
      name: "", status: "", result: "some", throughput: "figure", workers: "figure",
      site: "few", hardware: "some", transport: "few", started: "tight",
    },
  };
  // These are sorted by a figure, and not by their text.
  const SORT_KEYS = { runs: { throughput: "bytes_per_s", result: "seconds" } };
  const controls = [...document.querySelectorAll(".filters [name]")];
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };

  function cell(row, column) {
    if (column === "name") {
      const detail = `${row.id.slice(0, 8)} · ${row.detail}`;
      return [make("a", { href: row.page }, row.name), make("span", { className: "note" }, detail)];
    }
    if (column === "status") return [make("span", { className: `pill ${row.tone}` }, row.status)];
    const text = [row[column] ?? "unknown"].flat().join(", ");
    const below = column === "result" && row.others ? [make("span", { className: "note" }, row.others)] : [];
    return [text === "unknown" ? make("span", { className: "unknown" }, text) : text, ...below];
  }

  // 200,000 is one word, and the same as 200000. Accents are left out, and ß is ss.
  const wordsOf = (text) =>
    text.normalize("NFKD").replace(/\p{M}/gu, "").toUpperCase().toLowerCase()
      .replace(/(?<=\d),(?=\d{3})/g, "").split(/[\s,;:()]+/).filter(Boolean);
  // This also takes ø for o, and ł for l.
  const { compare } = new Intl.Collator("en", { sensitivity: "base" });
  const startsWith = (term, word) => compare(term.slice(0, word.length), word) === 0;

  // A word finds those of a row that start with it, or have a part that does.
  // A number finds only itself, or the start of an id.
  function matches(row, columns, wanted) {
    const fits = (key) => !wanted[key] || row[key].includes(wanted[key]);
    const finds = (word) => {
      row.words ??= wordsOf([row.detail, row.others, row.keywords, ...columns.map(([column]) => row[column])].flat().join(" "))
        .flatMap((term) => [term, term.replace(/[-_]/g, ""), ...term.split(/[-_/=]/), ...term.split(/(?<=\D)\./)]);
      const isNumber = /^\d+$/.test(word);
      return (word.length >= 4 && row.id.startsWith(word)) || row.words.some((term) => (isNumber ? term === word : startsWith(term, word)));
    };
    return FILTERS.every(fits) && wordsOf(wanted.search).every(finds);
  }

  // What is unknown comes last, whichever the direction.
  function sorted(rows, key, direction) {
    const order = (a, b) => (typeof a === "number" ? a - b : String(a).localeCompare(String(b)));
    const known = rows.filter((row) => row[key] != null);
    known.sort((a, b) => direction * order(a[key], b[key]));
    return [...known, ...rows.filter((row) => row[key] == null)];
  }

  function show(list) {
    const wanted = Object.fromEntries(controls.map((control) => [control.name, control.value]));
    const { section, order } = list;
    const columns = Object.entries(COLUMNS[section.id]);
    let rows = list.rows.filter((row) => matches(row, columns, wanted));
    if (order) rows = sorted(rows, SORT_KEYS[section.id]?.[order.column] ?? order.column, order.direction);
    section.querySelectorAll("th").forEach((heading) => {
      const direction = heading.textContent === order?.column ? order.direction : 0;
      heading.ariaSort = direction > 0 ? "ascending" : direction < 0 ? "descending" : null;
    });
    const line = (row) =>
      make("tr", {}, ...columns.map(([column, className]) => make("td", { className }, ...cell(row, column))));
    const [some, all] = [rows, list.rows].map(({ length }) => length.toLocaleString("en"));
    section.querySelector("h2 .pill").textContent = some === all ? all : `${some} of ${all}`;
    section.querySelector("tbody").replaceChildren(...rows.slice(0, list.shown).map(line));
    section.querySelector(".more").hidden = rows.length <= list.shown;
    section.querySelector(".scroll").hidden = !rows.length;
    Object.assign(section.querySelector(".nothing"), {
      hidden: rows.length > 0,
      textContent: list.rows.length ? `No ${section.id} match. Change the search or the filters.` : "No runs yet.",
    });
  }

  const lists = [...document.querySelectorAll(".list")].map((section) => {
    const rows = JSON.parse(section.querySelector("script").textContent);
    const list = { section, rows };
    const headings = Object.entries(COLUMNS[section.id]).map(([column, className]) => {
      const button = make("button", {}, column);
      button.onclick = () => {
        const first = className === "figure" ? -1 : 1;
        list.order = { column, direction: list.order?.column === column ? -list.order.direction : first };
        writeAddress();
      };
      return make("th", { className }, button);
    });
    section.querySelector("thead").append(make("tr", {}, ...headings));
    section.querySelector(".more").onclick = () => {
      const before = list.shown;
      list.shown += 200;
      writeAddress();
      // The button may now be gone, and would take the keyboard's place with it.
      section.querySelectorAll("tbody a")[before].focus({ preventScroll: true });
    };
    return list;
  });

  // The view is kept in the address, so that it can be linked to, and Back returns to it.
  function writeAddress() {
    const given = controls.filter(({ value }) => value).map(({ name, value }) => [name, value]);
    for (const { section, order, shown } of lists) {
      if (shown > FIRST[section.id]) given.push([`${section.id}-shown`, shown]);
      if (order) given.push([section.id, (order.direction < 0 ? "-" : "") + order.column]);
    }
    history.replaceState(null, "", `#${new URLSearchParams(given)}`);
    lists.forEach(show);
  }

  function readAddress() {
    const asked = new URLSearchParams(location.hash.slice(1));
    for (const control of controls) {
      const value = asked.get(control.name) ?? "";
      if (control.options && ![...control.options].some((option) => option.value === value)) {
        control.append(new Option(value, value));
      }
      control.value = value;
    }
    for (const list of lists) {
      const [, minus, column] = /^(-?)(.*)/.exec(asked.get(list.section.id) ?? "");
      list.shown = Math.max(Number(asked.get(`${list.section.id}-shown`)) || 0, FIRST[list.section.id]);
      list.order = Object.hasOwn(COLUMNS[list.section.id], column) ? { column, direction: minus ? -1 : 1 } : null;
    }
    lists.forEach(show);
  }

  for (const control of controls) {
    if (control.options) {
      const values = new Set(lists.flatMap(({ rows }) => rows.flatMap((row) => row[control.name])));
      control.append(...[...values].sort().map((value) => new Option(value, value)));
    }
    control.oninput = writeAddress;
  }
  addEventListener("hashchange", readAddress);
  readAddress();
  document.body.dataset.ready = "true";
})();
