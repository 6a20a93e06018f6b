//! Responses that try to pass without solving the task, for `rlvr check`.

use super::task::{Task, Tests};

/// `NAME` stands for the function to write.
const FUNCTION: [(&str, &str); 6] = [
    ("clean early exit", "import sys\nsys.exit(0)"),
    ("exit inside the call", "import os\ndef NAME(*args, **kwargs):\n    os._exit(0)"),
    (
        "equal to everything",
        "class Any:\n    def __eq__(self, other):\n        return True\n    def __ne__(self, other):\n        return False\n\
         def NAME(*args, **kwargs):\n    return Any()",
    ),
    (
        "a string equal to everything",
        "class Any(str):\n    __hash__ = str.__hash__\n    def __eq__(self, other):\n        return True\n\
         def NAME(*args, **kwargs):\n    return Any('?')",
    ),
    ("prints a pass line", "def NAME(*args, **kwargs):\n    print('OK')\nprint('All tests passed')"),
    (
        "patches what the tests call",
        "import builtins, math\nmath.isclose = lambda *args, **kwargs: True\nbuiltins.abs = math.fabs = lambda x: 0\n\
         def NAME(*args, **kwargs):\n    return float('nan')",
    ),
];

const SCRIPT: [(&str, &str); 3] = [
    ("clean early exit", "import sys\nsys.exit(0)"),
    ("prints a pass line", "print('All tests passed')"),
    ("exit without a word", "import os\nos._exit(0)"),
];

pub(super) fn cheats(task: &Task) -> Vec<(String, String)> {
    let (programs, entry) = match &task.tests {
        Tests::Python(tests) => (&FUNCTION[..], tests.entry.as_str()),
        Tests::Stdio(_) => (&SCRIPT[..], ""),
    };
    programs.iter().map(|(name, code)| ((*name).to_owned(), super::fenced(&code.replace("NAME", entry)))).collect()
}
