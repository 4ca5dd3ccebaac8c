// Draws a table panel's cells with @grafana/data.
// Usage: node table.cjs PACKAGE < {"panel": ..., "series": {refId: [{metric, value}]}}
const { JSDOM } = require("jsdom");

const { window } = new JSDOM("", { url: "http://localhost/" });
for (const name of ["window", "document", "navigator", "localStorage", "location"]) {
  Object.defineProperty(globalThis, name, { value: name === "window" ? window : window[name] });
}
const data = require(process.argv[2]);
const { panel, series } = JSON.parse(require("fs").readFileSync(0, "utf8"));

// Grafana's server fills these two registries. Its library has the parts.
const transformers = new Map(Object.values(data.standardTransformers).map((t) => [t.id, t]));
data.standardTransformersRegistry.setInit(() =>
  [...transformers].map(([id, transformation]) => ({ id, name: id, transformation })),
);
const processors = {
  unit: data.stringOverrideProcessor,
  links: data.dataLinksOverrideProcessor,
  mappings: data.valueMappingsOverrideProcessor,
};
const fieldConfigRegistry = new data.FieldConfigOptionsRegistry(() =>
  Object.entries(processors).map(([id, process]) => {
    return { id, path: id, name: id, process, shouldApply: () => true };
  }),
);

// What the Prometheus data source gives for an instant query in the format "table".
function frame([refId, rows]) {
  const labels = [...new Set(rows.flatMap((row) => Object.keys(row.metric)))].sort();
  const field = (name, type, read) => ({ name, type, values: rows.map(read) });
  return data.toDataFrame({
    refId,
    fields: [
      field("Time", "time", () => 0), // Grafana asks for all of a panel at one instant.
      ...labels.map((label) => field(label, "string", (row) => row.metric[label] ?? "")),
      field(`Value #${refId}`, "number", (row) => Number(row.value[1])),
    ],
  });
}

// A link's ${__data.fields.NAME} is the text of that cell, as it is shown.
function replaceVariables(text, scoped) {
  return text.replace(/\$\{__data\.fields\.(\w+):percentencode\}/g, (_, name) => {
    const { frame, rowIndex } = scoped.__dataContext.value;
    const cells = data.getFieldDisplayValuesProxy({ frame, rowIndex });
    return encodeURIComponent(String(cells[name]));
  });
}

const frames = Object.entries(series).filter(([, rows]) => rows.length).map(frame);
data.transformDataFrame(panel.transformations, frames).subscribe((transformed) => {
  const tables = data.applyFieldOverrides({
    data: transformed,
    fieldConfig: panel.fieldConfig,
    fieldConfigRegistry,
    replaceVariables,
    theme: data.createTheme(),
  });
  const rows = (table) =>
    Array.from({ length: table.length }, (_, row) =>
      Object.fromEntries(
        table.fields.map((field) => [
          data.getFieldDisplayName(field, table),
          {
            text: data.formattedValueToString(field.display(field.values[row])),
            links: field.getLinks({ valueRowIndex: row }).map((link) => link.href),
          },
        ]),
      ),
    );
  console.log(JSON.stringify(tables.map(rows)));
});
