//! Which columns become the prompt and the gold answer.

use serde_json::{Value, json};

use crate::{assert_refused, tasks_of};

#[track_caller]
fn check(row: Value, keys: &str, prompt: &[(&str, &str)], answer: Value) {
    let task = tasks_of("a.jsonl", row.to_string().as_bytes(), &format!("kind = 'math'\n{keys}")).unwrap().remove(0);
    let found: Vec<_> = task.prompt.iter().map(|message| (message.role.as_str(), message.content.as_str())).collect();
    assert_eq!((found.as_slice(), &task.columns["answer"]), (prompt, &answer));
    for (name, value) in row.as_object().unwrap().iter().filter(|(name, _)| *name != "answer") {
        assert_eq!(&task.columns[name], value, "rewards see every column as it came");
    }
}

#[test]
fn known_layouts_need_no_mapping() {
    let q = [("user", "q")];
    let chat = json!([{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]);
    check(json!({"question": "q", "answer": "2+2=4\n#### 4"}), "", &q, json!("2+2=4\n#### 4"));
    check(json!({"problem": "q", "solution": "So \\boxed{4}.", "answer": "4"}), "", &q, json!("4"));
    check(json!({"problem": "q", "solution": "So \\boxed{4}.", "system": "s"}), "", &q, json!("So \\boxed{4}."));
    check(json!({"prompt": "q", "question": "other", "ground_truth": 4}), "", &q, json!(4));
    check(
        json!({"prompt": [{"role": "user", "content": [{"type": "text", "text": "q"}]}], "answer": 4}),
        "",
        &q,
        json!(4),
    );
    check(json!({"prompt": chat, "reward_model": {"ground_truth": "4"}}), "", &[("system", "s"), q[0]], json!("4"));
    check(json!({"prompt": chat.to_string(), "answer": 4}), "", &[("system", "s"), q[0]], json!(4));
    let with_reply = json!([{"role": "user", "content": "q"}, {"role": "assistant", "content": "4"}]);
    check(json!({"messages": with_reply, "answer": 4}), "", &q, json!(4));
}

#[test]
fn the_config_maps_and_frames() {
    let chat = json!([{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]);
    let row = json!({"prompt": chat, "Frage": "f", "answer": "no", "meta": {"gold": [3, 4]}, "a.b": 5, "role": "r"});
    check(row.clone(), "columns = { question = 'Frage', answer = 'meta.gold.1' }", &[("user", "f")], json!(4));
    check(row.clone(), "columns = { answer = 'a.b', system = 'role' }", &[("system", "r"), ("user", "q")], json!(5));
    check(
        row.clone(),
        "system = 'mine'\ninstruction = 'Box it.'",
        &[("system", "mine"), ("user", "q\n\nBox it.")],
        json!("no"),
    );
    for (mapping, fragment) in
        [("answer = 'gold'", "`columns.answer` names \"gold\""), ("question = 'text'", "looked for `text`")]
    {
        let keys = format!("kind = 'math'\ncolumns = {{ {mapping} }}");
        assert_refused(tasks_of("a.jsonl", row.to_string().as_bytes(), &keys), &[fragment, "`Frage`"]);
    }
}

#[test]
fn a_rows_own_id_is_used_when_all_are_distinct() {
    for (ids, expected) in [(["x/0", "x/1"], ["train/x/0", "train/x/1"]), (["x", "x"], ["train/1", "train/2"])] {
        let rows = json!(ids.map(|id| json!({"task_id": id, "question": "q", "answer": 1})));
        let tasks = tasks_of("a.json", rows.to_string().as_bytes(), "kind = 'math'").unwrap();
        assert_eq!([&tasks[0].id, &tasks[1].id], expected);
    }
}

#[test]
fn countdown_words_its_own_question() {
    let task = tasks_of("a.csv", b"nums,target\n\"[3, 5, 7]\",22\n", "kind = 'countdown'").unwrap().remove(0);
    assert!(task.prompt[0].content.contains("3, 5, 7") && task.prompt[0].content.contains("22"), "{task:?}");
    assert_refused(tasks_of("a.csv", b"nums,target\n3 x,22\n", "kind = 'countdown'"), &["line 2", "whole numbers"]);
}

#[test]
fn code_takes_its_statement_from_any_column() {
    let tests = json!(["assert f(1) == 2", "assert f(2) == 4"]);
    for (row, keys) in [
        (json!({"text": "Double it.", "test_list": tests}), ""),
        (json!({"Problem": "Double it.", "Test List": tests.to_string()}), ""),
        (
            json!({"prompt": "other", "task": "Double it.", "t": tests}),
            "columns = { question = 'task', test_list = 't' }",
        ),
        (json!({"prompt": [{"role": "user", "content": "Double it."}], "test_list": tests}), ""),
    ] {
        let task =
            tasks_of("a.jsonl", row.to_string().as_bytes(), &format!("kind = 'code'\n{keys}")).unwrap().remove(0);
        assert!(task.prompt[0].content.starts_with("Double it."), "{task:?}");
    }
    for prompt in [json!("Double it."), json!([{"role": "user", "content": "Double it."}])] {
        let row = json!({"prompt": prompt}).to_string();
        assert_refused(tasks_of("a.jsonl", row.as_bytes(), "kind = 'code'"), &["line 1", "no tests"]);
    }
}
