//! Rules for the source that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::visit::Visit;

/// A module's path from the crate's root, or any other path.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    types: Vec<String>,
    /// The paths that it uses itself.
    paths: Vec<Segments>,
    /// The paths that it only passes on, by the names that they get.
    exports: BTreeMap<String, Segments>,
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Struct(syn::ItemStruct { ident, .. })
            | syn::Item::Enum(syn::ItemEnum { ident, .. })
            | syn::Item::Trait(syn::ItemTrait { ident, .. })
            | syn::Item::Type(syn::ItemType { ident, .. }) => self.types.push(ident.to_string()),
            syn::Item::Use(item) if matches!(item.vis, syn::Visibility::Inherited) => {
                self.paths.extend(leaves(&item.tree).into_iter().map(|(_, path)| path));
            }
            syn::Item::Use(item) => self.exports.extend(leaves(&item.tree)),
            _ => {}
        }
        syn::visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

/// Each name that a `use` brings in, and its path.
fn leaves(tree: &syn::UseTree) -> Vec<(String, Segments)> {
    match tree {
        syn::UseTree::Path(path) => {
            let prefixed = |(name, rest)| (name, [vec![path.ident.to_string()], rest].concat());
            leaves(&path.tree).into_iter().map(prefixed).collect()
        }
        syn::UseTree::Name(it) => vec![(it.ident.to_string(), vec![it.ident.to_string()])],
        syn::UseTree::Rename(it) => vec![(it.rename.to_string(), vec![it.ident.to_string()])],
        syn::UseTree::Glob(_) => vec![("*".into(), Vec::new())],
        syn::UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
    }
}

fn read(folder: &Path, prefix: &[String], modules: &mut BTreeMap<Segments, Module>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let own = (stem != "mod" && stem != "lib").then(|| stem.to_owned());
        let name: Segments = prefix.iter().cloned().chain(own).collect();
        if path.is_dir() {
            read(&path, &name, modules);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let file = syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap();
            modules.entry(name).or_default().visit_file(&file);
        }
    }
}

fn modules() -> BTreeMap<Segments, Module> {
    let mut modules = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    assert!(modules.len() > 100);
    modules
}

/// The module that defines what a path names. For a path into another crate it is the one that it stands in.
fn definer(modules: &BTreeMap<Segments, Module>, from: &[String], path: &[String]) -> Segments {
    let mut module = from.to_vec();
    for segment in path {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        match (segment.as_str(), modules[&module].exports.get(segment)) {
            ("crate", _) => module.clear(),
            ("super", _) => _ = module.pop(),
            ("self", _) => {}
            _ if modules.contains_key(&child) => module = child,
            (_, Some(export)) if export.len() > 1 => return definer(modules, &module, export),
            _ => break,
        }
    }
    module
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let modules = modules();
    let imports_of = |(name, module): (&Segments, &Module)| {
        let imports = module.paths.iter().map(|path| definer(&modules, name, path));
        (name.clone(), imports.filter(|it| it != name).collect::<BTreeSet<_>>())
    };
    let mut imports: BTreeMap<_, _> = modules.iter().map(imports_of).collect();
    // A file that imports none of those that are left, or that none of them imports, is in no circle.
    while let Some(outside) = imports.keys().find(|name| {
        !imports[*name].iter().any(|it| imports.contains_key(it))
            || !imports.values().any(|it| it.contains(*name))
    }) {
        imports.remove(&outside.clone());
    }
    let circle: Vec<_> = imports.keys().map(|name| name.join("::")).collect();
    assert!(circle.is_empty(), "these import each other: {circle:?}");
}

#[test]
fn every_type_has_a_name_that_no_other_has() {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    // Loom's stand-ins have the names of the real types on purpose.
    for (name, module) in modules().into_iter().filter(|(name, _)| *name != ["sync", "model"]) {
        for it in module.types {
            places.entry(it).or_default().push(name.join("::"));
        }
    }
    places.retain(|_, places| places.len() > 1);
    assert!(places.is_empty(), "{places:?}");
}
