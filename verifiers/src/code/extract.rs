//! Finds the program in a response.

use super::task::Task;
use crate::reasoning::after_reasoning;

/// Far more than any model writes in one turn.
const MAX_PROGRAM: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Program {
    /// Run first, if they work: the task's stub, and earlier blocks that only import and define.
    pub preludes: Vec<String>,
    /// The first that is valid Python is the program.
    pub readings: Vec<String>,
}

impl Program {
    /// The error is why there is nothing to run.
    pub fn from_response(response: &str, task: &Task) -> Result<Self, &'static str> {
        let reply = after_reasoning(response).ok_or("the response ends inside its reasoning")?;
        if reply.len() > MAX_PROGRAM {
            return Err("the response is longer than 1 MiB");
        }
        let reply = reply.replace("\r\n", "\n");
        let blocks = blocks(&reply);
        // A model that corrects itself does so further down, and usage examples define nothing.
        let solution = blocks.iter().rposition(|block| match task.python() {
            Some(tests) => defines(block, &tests.entry) || defines(block, "Solution"),
            None => ["input(", "stdin", "open(0", "read(0"].iter().any(|reader| block.contains(reader)),
        });
        let index = solution.or(blocks.iter().position(|block| !only_defines(block))).unwrap_or(0);
        let mut program = Self::from_source(blocks.get(index).ok_or("the response holds no code")?, task);
        program.preludes.extend(blocks[..index].iter().filter(|block| only_defines(block)).cloned());
        Ok(program)
    }

    pub fn from_source(code: &str, task: &Task) -> Self {
        let whole = dedent(code);
        let Some(tests) = task.python().filter(|tests| !tests.stub.is_empty()) else {
            return Self { preludes: Vec::new(), readings: vec![whole] };
        };
        let stub = &tests.stub;
        let is_indented = code.trim_start_matches('\n').starts_with([' ', '\t']);
        if defines(&whole, &tests.entry) || defines(&whole, "Solution") {
            // Without the stub's own function, which would hide a missing one.
            let prelude = format!("{}\ndel {}", tests.runnable_stub(), tests.entry);
            // It may yet be a body with a local of the function's name.
            let readings = [whole].into_iter().chain(is_indented.then(|| format!("{stub}{code}"))).collect();
            return Self { preludes: vec![prelude], readings };
        }
        // A body: as it was written, with the first line's indent trimmed away, or with no indent at all.
        let as_written = format!("{stub}{}{code}", if is_indented { "" } else { "    " });
        let indented: String = whole.lines().map(|line| format!("    {line}\n")).collect();
        Self { preludes: Vec::new(), readings: vec![as_written, format!("{stub}{indented}")] }
    }
}

/// Whether `code` binds `name` at its top level.
pub(super) fn defines(code: &str, name: &str) -> bool {
    code.lines().any(|line| {
        let keyword = ["def ", "async def ", "class "].iter().find_map(|keyword| line.strip_prefix(keyword));
        let rest = keyword.map_or(line, str::trim_start).strip_prefix(name).map(str::trim_start);
        rest.is_some_and(|rest| match keyword {
            Some(_) => rest.starts_with(['(', ':', '[']),
            None => rest.starts_with('=') && !rest.starts_with("=="),
        })
    })
}

fn only_defines(code: &str) -> bool {
    let starts = [" ", "\t", "#", "@", ")", "def ", "class ", "import ", "from "];
    indent(code.trim_start_matches('\n')) == 0
        && code.lines().all(|line| line.is_empty() || starts.iter().any(|start| line.starts_with(start)))
}

/// The fenced blocks of Python; failing those, the blocks with no language; failing those, the bare text.
fn blocks(reply: &str) -> Vec<String> {
    let (mut python, mut unnamed) = (Vec::new(), Vec::new());
    let mut lines = reply.lines();
    while let Some(line) = lines.next() {
        let Some((margin, fence, language)) = opening_fence(line) else { continue };
        let (mut block, mut closed) = (String::new(), false);
        for line in lines.by_ref() {
            // The fence may close at the end of the last line of code, or with a tag right behind it.
            let last = line.trim_end().trim_end_matches("</answer>").strip_suffix(fence);
            let code = last.map_or(line, |code| code.trim_end_matches(['`', '~']));
            block += &code[indent(code).min(margin)..];
            block.push('\n');
            closed = last.is_some();
            if closed {
                break;
            }
        }
        match language.to_lowercase().as_str() {
            "python" | "python3" | "py" | "py3" => python.push(block),
            // A lone fence closes a block that the prompt opened.
            "" if !closed && python.is_empty() && unnamed.is_empty() && !looks_like_code(&block) => {
                unnamed.extend(reply.split(fence).next().map(str::to_owned));
            }
            "" => unnamed.push(block),
            _ => {}
        }
    }
    let bare = reply.rsplit_once("<answer>").map_or(reply, |(_, rest)| rest.split("</answer>").next().unwrap_or(rest));
    let mut blocks = [python, unnamed].into_iter().find(|blocks| !blocks.is_empty()).unwrap_or(vec![bare.to_owned()]);
    blocks.retain(|block| !block.trim().is_empty());
    blocks
}

fn looks_like_code(text: &str) -> bool {
    ["def ", "return ", "print(", "import "].iter().any(|word| text.lines().any(|line| line.trim().starts_with(word)))
}

/// The indent, marks and language of a line that opens a block.
fn opening_fence(line: &str) -> Option<(usize, &str, &str)> {
    let start = line.find("```").or(line.trim_start().starts_with("~~~").then(|| indent(line)))?;
    let language = line[start..].trim_start_matches(['`', '~']);
    let fence = &line[start..line.len() - language.len()];
    let language = language.trim();
    // Not a sentence that mentions a fence, nor code between two on one line.
    let first = language.split(' ').next().filter(|first| start == indent(line) || *first == language)?;
    (!language.contains('`')).then_some((if start == indent(line) { start } else { 0 }, fence, first))
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// Removes the first line's indent from every line that has as much.
fn dedent(code: &str) -> String {
    let first = code.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let margin = &first[..indent(first)];
    // A lone space is what a tokenizer puts before a reply's first word, and the other lines lack it.
    if margin == " " {
        return code.trim_start().to_owned();
    }
    code.lines().map(|line| line.strip_prefix(margin).unwrap_or(line)).collect::<Vec<_>>().join("\n")
}
