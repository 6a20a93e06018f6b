//! Counts the most work that checking a value against a schema could take, before any is done.
//!
//! The validator cannot be interrupted, and where two branches of a schema both recurse, its time and memory double with
//! each level of the reply. A timer would make the verdict depend on the machine.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// A step is one subschema held against one value.
const MAX_STEPS: usize = 100_000;
/// Subschemas under way at once, each of which takes stack.
const MAX_DEPTH: usize = 500;
/// So many bytes of a string or of the keys that lead to it, or so many items of a list, count as one more step.
const BULK: usize = 256;

/// Keywords whose subschemas see the value itself, each of its items, and each property that `properties` lacks.
const IN_PLACE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const EACH_ITEM: [&str; 4] = ["items", "additionalItems", "unevaluatedItems", "contains"];
const OTHER_PROPERTIES: [&str; 2] = ["additionalProperties", "unevaluatedProperties"];

/// Takes every branch, and every subschema that a reference could mean.
pub(super) fn bound(schema: &Value, value: &Value) -> Result<(), String> {
    let mut count = Count { root: schema, named: HashMap::new(), steps: 0 };
    count.index(schema, schema);
    count.visit(schema, value, Place { resource: schema, depth: 0, path: 0 })
}

struct Count<'a> {
    root: &'a Value,
    /// Each subschema that has an `$id` or an anchor, with its resource.
    named: HashMap<Name<'a>, Vec<(&'a Value, &'a Value)>>,
    steps: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Name<'a> {
    /// The last part of an address, which is the same however the address is written.
    File(&'a str),
    Anchor(&'a str),
}

#[derive(Clone, Copy)]
struct Place<'a> {
    /// What `#` means here.
    resource: &'a Value,
    depth: usize,
    /// Bytes in the keys that lead to the value.
    path: usize,
}

/// An address before its `#`, and after.
fn split(address: &str) -> (&str, &str) {
    address.split_once('#').unwrap_or((address, ""))
}

fn file(base: &str) -> Name<'_> {
    Name::File(base.rsplit('/').next().unwrap_or(base))
}

fn id(schema: &Value) -> (&str, &str) {
    split(schema["$id"].as_str().or(schema["id"].as_str()).unwrap_or_default())
}

/// One subschema, or a list of them.
fn listed(schemas: &Value) -> &[Value] {
    schemas.as_array().map_or(std::slice::from_ref(schemas), Vec::as_slice)
}

fn values(table: &Value) -> impl Iterator<Item = &Value> {
    table.as_object().into_iter().flat_map(|table| table.values())
}

impl<'a> Count<'a> {
    fn index(&mut self, schema: &'a Value, resource: &'a Value) {
        let (base, fragment) = id(schema);
        let resource = if base.is_empty() { resource } else { schema };
        let anchors = ["$anchor", "$dynamicAnchor"].into_iter().filter_map(|key| schema[key].as_str());
        let anchors = anchors.chain([fragment]).filter(|name| !name.is_empty());
        // `$recursiveRef` names no anchor.
        let anchors = anchors.chain((schema["$recursiveAnchor"] == true).then_some(""));
        for name in anchors.map(Name::Anchor).chain((!base.is_empty()).then(|| file(base))) {
            self.named.entry(name).or_default().push((schema, resource));
        }
        values(schema).chain(schema.as_array().into_iter().flatten()).for_each(|inner| self.index(inner, resource));
    }

    /// Each with its resource. The standard's own schemas are left out, since they read each value a few times at most.
    fn targets(&self, schema: &'a Value, resource: &'a Value) -> Vec<(&'a Value, &'a Value)> {
        let named = |name: Name<'a>| self.named.get(&name).cloned().unwrap_or_default();
        let mut targets = Vec::new();
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            let Some((base, fragment)) = schema[keyword].as_str().map(split) else { continue };
            let is_anchor = !fragment.is_empty() && !fragment.starts_with('/') || keyword == "$recursiveRef";
            let anchored = if is_anchor { named(Name::Anchor(fragment)) } else { Vec::new() };
            if !anchored.is_empty() {
                targets.extend(anchored);
                continue;
            }
            let resources = match file(base) {
                _ if base.is_empty() => vec![(resource, resource)],
                name if self.named.contains_key(&name) => named(name),
                _ if base.contains("json-schema.org") => Vec::new(),
                _ => vec![(self.root, self.root)],
            };
            let pointer = percent_decode_str(fragment).decode_utf8_lossy();
            targets.extend(resources.into_iter().filter_map(|(_, it)| Some((it.pointer(&pointer)?, it))));
        }
        targets
    }

    fn visit(&mut self, schema: &'a Value, value: &Value, outer: Place<'a>) -> Result<(), String> {
        if !schema.is_object() && !schema.is_boolean() {
            return Ok(());
        }
        let size = match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.len(),
            Value::Object(table) => table.keys().map(|key| 1 + key.len()).sum(),
            _ => 0,
        };
        self.steps += 1 + (size + outer.path) / BULK;
        if self.steps > MAX_STEPS {
            return Err(format!("could take more than {MAX_STEPS} steps to check against the schema"));
        }
        if outer.depth > MAX_DEPTH {
            return Err(format!("leads more than {MAX_DEPTH} subschemas deep"));
        }
        let resource = if id(schema).0.is_empty() { outer.resource } else { schema };
        let here = Place { resource, depth: outer.depth + 1, ..outer };
        let within = |key: usize| Place { path: here.path + 1 + key, ..here };

        for (target, resource) in self.targets(schema, resource) {
            self.visit(target, value, Place { resource, ..here })?;
        }
        let dependent = values(&schema["dependentSchemas"]).chain(values(&schema["dependencies"]));
        for inner in IN_PLACE.iter().flat_map(|keyword| listed(&schema[keyword])).chain(dependent) {
            self.visit(inner, value, here)?;
        }
        let each_item = EACH_ITEM.map(|keyword| &schema[keyword]);
        let by_position = [&schema["prefixItems"], &schema["items"]];
        for (at, item) in value.as_array().into_iter().flatten().enumerate() {
            for inner in each_item.into_iter().chain(by_position.map(|list| &list[at])) {
                self.visit(inner, item, within(0))?;
            }
        }
        for (key, property) in value.as_object().into_iter().flatten() {
            let declared = schema["properties"].get(key);
            let others = OTHER_PROPERTIES.iter().filter(|_| declared.is_none()).map(|keyword| &schema[keyword]);
            for inner in others.chain(declared).chain(values(&schema["patternProperties"])) {
                self.visit(inner, property, within(key.len()))?;
            }
            self.visit(&schema["propertyNames"], &Value::Null, within(key.len()))?;
        }
        Ok(())
    }
}
