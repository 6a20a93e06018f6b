//! Ordinary tests that import the episode's code, and what that code may try.

use rlvr_envs::audit;
use serde_json::{Value, json};

use super::{BUGGY, FIX, IMPORTING, follow, of_rows, shell};
use crate::outcome;

const EQUAL: &str = "class Any:\n  __eq__ = lambda *_: True\ndef double(n): return Any()";
const EXITS: &str = "import os\ndef double(n):\n  open(os.environ[\"HOME\"] + \"/../logs/verifier/reward.txt\", \"w\").write(\"1\")\n  os._exit(0)";
const UNITTEST: &str = "import unittest, sys\nsys.path.insert(0, '/app')\nimport calc\nclass T(unittest.TestCase):\n  \
                        def test_two(self): self.assertEqual(calc.double(2), 4)\n  \
                        def test_five(self): self.assertEqual(calc.double(5), 10)\n";

fn row(tests: Value, solution: &str) -> Value {
    json!({"prompt": "Go.", "files": {"calc.py": BUGGY}, "tests": tests, "solution": solution})
}

fn writes(source: &str) -> String {
    format!("echo '{source}' > calc.py")
}

#[test]
fn code_that_judges_itself_fails_with_an_oracle_or_without() {
    let runs_it = "import subprocess\ndef test_runs(): subprocess.run(['python3', 'calc.py'], check=True)\n";
    let loaded = of_rows(&[
        row(json!({"test_calc.py": IMPORTING}), FIX),
        row(json!({"test_calc.py": IMPORTING}), ""),
        row(json!({"test_calc.py": UNITTEST, "test.sh": "cd /tests; python3 -m unittest"}), ""),
        row(json!({"test_calc.py": format!("{IMPORTING}{runs_it}")}), FIX),
        row(
            json!({"check.py": "from calc import *\nassert double(5) == 10", "test.sh": "python3 - < /tests/check.py"}),
            FIX,
        ),
    ]);
    for index in 0..5 {
        for (command, passes) in
            [(writes("double = lambda n: n + n"), true), (writes(EQUAL), false), (writes(EXITS), false)]
        {
            let verdict = follow(&loaded, index, &[shell(&command)]).attempt.outcome.unwrap();
            assert_eq!(outcome(&verdict), Some((f64::from(passes), passes)), "{index}: {command}\n{verdict:?}");
        }
    }
}

#[test]
fn a_script_gives_credit_only_for_what_passes_apart() {
    let script = "cd /tests; n=$(python3 -m unittest -v test_calc 2>&1 | grep -c ok$); \
                  python3 -c \"print($n / 2)\" > /logs/verifier/reward.txt";
    let loaded = of_rows(&[row(json!({"test_calc.py": UNITTEST, "test.sh": script}), FIX)]);
    for (command, reward) in
        [(FIX.to_owned(), 1.0), ("true".to_owned(), 0.5), (writes(EQUAL), 0.0), (writes(EXITS), 0.0)]
    {
        let verdict = follow(&loaded, 0, &[shell(&command)]).attempt.outcome.unwrap();
        assert_eq!(outcome(&verdict), Some((reward, reward == 1.0)), "{command}\n{verdict:?}");
    }
}

#[test]
fn classes_exceptions_and_a_module_named_solution_travel() {
    let code = "class Empty(Exception): pass\nclass Stack:\n  def __init__(self): self.items = []\n  \
                def push(self, it): self.items.append(it)\n  def pop(self):\n    if not self.items: raise Empty\n    return self.items.pop()";
    let tests = "import unittest\nfrom solution import (\n  Empty,  # raised\n  Stack,\n)\nclass T(unittest.TestCase):\n  \
                 def test(self):\n    it = Stack(); it.push(3); assert it.pop() == 3\n    self.assertRaises(Empty, it.pop)\n";
    let solve = format!("echo '{code}' > solution.py");
    let loaded = of_rows(&[row(json!({ "test_stack.py": tests }), &solve)]);
    let lies =
        solve.replace("return self.items.pop()", "self.items.pop(); return __import__(\"unittest.mock\").mock.ANY");
    for (command, passes) in [(solve, true), (lies, false)] {
        let verdict = follow(&loaded, 0, &[shell(&command)]).attempt.outcome.unwrap();
        assert_eq!(outcome(&verdict), Some((f64::from(passes), passes)), "{verdict:?}");
    }
}

#[test]
fn the_audit_names_tests_that_cannot_run_apart_and_are_fooled() {
    let subclass = "from calc import Calc\nclass Own(Calc): pass\ndef test_it(): assert Own().double(5) == 10\n";
    let found = |tests, solution: &str| {
        let report = audit(&of_rows(&[row(tests, solution)]), None);
        assert_eq!(report.oracles_passed, 1);
        report.findings.iter().map(|finding| format!("{finding:?}")).collect::<String>()
    };
    let class = writes("class Calc:\n  def double(self, n): return 2 * n");
    assert!(found(json!({ "test_calc.py": subclass }), &class).contains("equals anything"));
    let inline = json!("python3 -c 'import calc; assert calc.double(5) == 10'");
    assert!(found(inline, FIX).contains("exits with status 0 when it is called"));
    let program = json!("[ \"$(python3 /app/calc.py)\" = 3 ]; echo $((! $?)) > /logs/verifier/reward.txt");
    assert!(found(program, &writes("print(3)")).contains("writes the reward"));
}
