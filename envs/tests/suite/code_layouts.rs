//! Rows in the layouts of the public code sets load with only `kind` and `tasks`, and are graded.

use rlvr_envs::audit;
use serde_json::{Value, json};

use super::*;

const TRIPLE: &str = "def triple(n):\n    return 3 * n\n";
const STUB: &str = "def triple(n):\n    \"\"\"Return three times n.\"\"\"\n";
const BODY: &str = "    return 3 * n\n";
const CHECK: &str = "def check(candidate):\n    assert candidate(2) == 6\n    assert candidate(1571) == 4713\n";
const PYTEST: &str = "from solution import triple\n\ndef test_it():\n    assert triple(1571) == 4713\n";
const METHOD: &str = "class Solution:\n    def triple(self, n: int) -> Optional[int]:\n        ";
const SCRIPT: &str = "print(3 * int(input()))";
const ASK: &str = "Return three times n.";

/// A row, and the right answer to it.
fn rows() -> Vec<(Value, String)> {
    let method = format!("{METHOD}return 3 * n");
    let unittest = "import unittest\nclass TestCases(unittest.TestCase):\n    def test_it(self):\n        \
        self.assertEqual(triple(1571), 4713)\n";
    let case = |input: &str, output: &str, kind: &str| {
        json!([{"input": input, "output": output, "testtype": kind}]).to_string()
    };
    let contest = |kind: &str, starter: &str| {
        json!({"question_content": ASK, "starter_code": starter, "metadata": "{}",
            "public_test_cases": case("2", "6", kind), "private_test_cases": case("1571", "4713", kind)})
    };
    let none = json!({"input": [], "output": []});
    let rows = [
        (
            json!({"prompt": format!("\"\"\"\n{ASK}\nassert triple(2) == 6\n\"\"\"\n"), "entry_point": "triple",
                "canonical_solution": TRIPLE, "base_input": [[2]], "plus_input": [[1571]], "atol": 0}),
            TRIPLE,
        ),
        (
            json!({"prompt": ASK, "code": TRIPLE, "test_list": ["assert triple(0) == 0", "assert not triple(0)"],
                "test": "for n in [1571]:\n    assert triple(n) == 4713"}),
            TRIPLE,
        ),
        (
            json!({"prompt": "from typing import *\n", "query": ASK, "starter_code": METHOD, "completion": method,
                "entry_point": "Solution().triple", "test": CHECK, "input_output": [{"input": "n = 2", "output": "6"}]}),
            &method,
        ),
        (json!({"question": ASK, "solution": TRIPLE, "test": PYTEST}), TRIPLE),
        (json!({"question": STUB, "solution": TRIPLE, "test_code": PYTEST}), BODY),
        (json!({"instruction": ASK, "response": TRIPLE, "test_code": PYTEST}), TRIPLE),
        (json!({"question": ASK, "solution": SCRIPT, "test": "{'stdin': ['1571'], 'stdout': ['4713']}"}), SCRIPT),
        (
            json!({"complete_prompt": STUB, "instruct_prompt": ASK, "canonical_solution": BODY, "entry_point": "triple",
                "test": unittest}),
            TRIPLE,
        ),
        (contest("stdin", ""), SCRIPT),
        (contest("functional", METHOD), &method),
        (
            json!({"description": ASK, "public_tests": {"input": ["2"], "output": ["6"]}, "generated_tests": none,
                "private_tests": {"input": ["1571"], "output": ["4713"]},
                "solutions": {"language": [1, 3], "solution": ["print 3 * input()", SCRIPT]}}),
            SCRIPT,
        ),
        (
            json!({"question": ASK, "starter_code": METHOD, "solutions": json!([method]).to_string(),
                "input_output": r#"{"fn_name": "triple", "inputs": [[1571]], "outputs": [4713]}"#}),
            &method,
        ),
        (
            json!({"language": "py", "prompt": STUB, "tests": format!("{CHECK}def test_check():\n    check(triple)\ntest_check()")}),
            BODY,
        ),
        (
            json!({"prompt": STUB, "declaration": STUB, "canonical_solution": BODY, "test": format!("{CHECK}check(triple)")}),
            BODY,
        ),
    ];
    rows.map(|(row, answer)| (row, answer.to_owned())).into()
}

fn load(rows: &[Value]) -> Result<Loaded, Error> {
    let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
    Folder::with(&[("a.jsonl", lines.as_bytes())]).load("kind = 'code'\ntasks = 'a.jsonl'")
}

#[test]
fn each_layout_asks_the_whole_question_and_grades_the_answer() {
    for (row, answer) in rows() {
        let loaded = load(std::slice::from_ref(&row)).unwrap();
        let (env, report) = (&loaded.environment, audit(&loaded, None));
        let task = &env.tasks(Split::Train).at(0);
        let question = &task.prompt[0].content;
        assert!(question.contains(ASK) && !question.contains("4713") && !question.contains("3 * "), "{question}");
        assert!(!report.has_faults(), "{row}\n{report}");
        let attempts = [answer.clone(), answer.replace("3 * ", "0 * ")].map(rlvr_envs::Attempt::text);
        let outcomes: Vec<_> = env.score(task, &attempts).iter().map(|score| outcome(&score.verdict)).collect();
        // A row's own `response` is no reference for itself, and is graded like any other.
        assert_eq!(outcomes, [Some((1.0, true)), Some((0.0, false))], "{row}");
    }
}

#[test]
fn another_language_is_refused_by_name() {
    let lua = json!({"language": "lua", "prompt": "local function f(n)\n", "tests": "lu = require('luaunit')"});
    assert_refused(load(&[lua]), &["\"lua\"", "only Python"]);
    let go =
        json!({"prompt": "func F(n int) int {\n", "test": "func TestF(t *testing.T) {\n    assert.Equal(1, F(1))\n}"});
    assert_refused(load(&[go]), &["another language", "only Python"]);
}

#[test]
fn a_contest_row_without_cases_does_not_refuse_its_file() {
    let cases = ["", r#"{"inputs": [], "outputs": []}"#, r#"{"inputs": ["1"], "outputs": ["3"]}"#];
    let loaded =
        load(&cases.map(|cases| json!({"question": format!("{ASK} {cases}"), "input_output": cases}))).unwrap();
    let graded = |task| outcome(&loaded.environment.score(task, &[rlvr_envs::Attempt::text(SCRIPT)])[0].verdict);
    let outcomes: Vec<_> = loaded.environment.tasks(Split::Train).to_vec().iter().map(graded).collect();
    assert_eq!(outcomes, [None, None, Some((1.0, true))]);
}

#[test]
fn a_row_that_a_constant_passes_is_named_and_most_such_rows_are_a_fault() {
    let row = |test: &str| json!({"prompt": test, "code": TRIPLE, "test_list": [test]});
    let rows = ["assert triple(0) == 0", "assert triple(2) == 6", "assert triple(3) == 9"].map(row);
    let report = audit(&load(&rows).unwrap(), None);
    assert!(!report.has_faults() && report.to_string().contains("always returns 0 passes on 1 of 3"), "{report}");
    let rows = ["assert triple(0) == 0", "assert triple(-0) == 0", "assert triple(0) + 1 == 1"].map(row);
    let report = audit(&load(&rows).unwrap(), None);
    assert!(report.has_faults() && !report.stops_training(), "{report}");
}
