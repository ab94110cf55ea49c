//! The file itself. All that comes from a profile is in base64, so none of it can be taken for markup.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/modules.rs"));
const STYLE: &str = include_str!("../web/style.css");
/// The content security policy, under which the browser itself refuses every request.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data:";

/// Encodes data as JSON, then gzip, then base64.
pub fn pack(data: &impl Serialize) -> io::Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(4));
    packer.write_all(&serde_json::to_vec(data)?)?;
    Ok(STANDARD.encode(packer.finish()?))
}

/// The page's import map. Modules import each other as `#name`, which Node and TypeScript resolve
/// through `package.json`.
fn import_map() -> serde_json::Value {
    let imports = MODULES.iter().map(|(name, text)| {
        let text = STANDARD.encode(format!("{text}//# sourceURL={name}.js"));
        (format!("#{name}"), format!("data:text/javascript;base64,{text}"))
    });
    serde_json::json!({ "imports": BTreeMap::from_iter(imports) })
}

pub fn write(program: &str, sections: &[(&str, String)], out: &mut impl Write) -> io::Result<()> {
    let program = costscope_text::printable(program);
    let (title, imports) = (html_escape::encode_text(&program), import_map());
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · costscope</title>
<link rel="icon" href="data:,">
<style>{STYLE}</style>
<script type="importmap">{imports}</script>
<body>
<noscript>This profile is drawn by JavaScript. Allow it, or use <code>costscope report</code>.</noscript>"#
    )?;
    for (name, data) in sections {
        writeln!(out, r#"<script type="text/plain" id="data-{name}">{data}</script>"#)?;
    }
    writeln!(out, r##"<script type="module">import "#main";</script>"##)
}
