//! Training each model family, and `rlvr merge`.

use serde_json::json;

use super::*;

/// Puts a family's checkpoint in the place of the tiny model's.
fn family(name: &str) -> Project {
    let (project, from) = (Project::new(), repository().join("tests/fixtures/families").join(name));
    fs::remove_file(project.path("tiny/model.safetensors")).unwrap();
    for entry in fs::read_dir(&from).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        fs::copy(entry.path(), project.path("tiny").join(entry.file_name())).unwrap();
    }
    copy(&from.join("adapter"), &project.path("adapter"));
    project
}

fn read_json(project: &Project, name: &str) -> Value {
    serde_json::from_str(&project.read(name)).unwrap()
}

/// The merged folder must play the very episodes that the checkpoint does.
#[track_caller]
fn assert_same_policy(project: &Project, checkpoint: &str, merged: &str, options: &str) {
    // Without its state, a checkpoint starts at the first task, as a plain model does.
    copy(&project.path(checkpoint), &project.path("bare"));
    fs::remove_file(project.path("bare/rlvr_state.json")).unwrap();
    project.train(&format!("--set steps=1 --set out=from-{merged} --from bare {options}"));
    project.train(&format!("--set steps=1 --set out=with-{merged} --set model.name={merged}"));
    let [a, b] = ["from", "with"].map(|run| project.episodes(&format!("{run}-{merged}"), 1));
    assert_eq!((a.len(), b.len()), (8, 8));
    for (a, b) in a.iter().zip(&b).map(|(a, b)| (&a["segments"][0], &b["segments"][0])) {
        assert_eq!(a["tokens"], b["tokens"]);
        let mut pairs = a["logprobs"].as_array().unwrap().iter().zip(b["logprobs"].as_array().unwrap());
        assert!(pairs.all(|(a, b)| (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-4));
    }
}

#[test]
fn each_family_trains_and_merges_into_the_same_policy() {
    for (name, rank) in [("qwen2", 4), ("qwen2", 0), ("qwen3", 4), ("qwen3", 0), ("llama3", 4)] {
        // A random model rarely stops, so its replies differ in characters and not in tokens.
        let (project, options) = (family(name), format!("--set lora.rank={rank}"));
        project.write("run.toml", &CONFIG.replace(r#"unit = "tokens", max = 16"#, "max = 64"));
        project.train(&format!("--set steps=2 {options}"));
        let merged = project.rlvr("merge run/checkpoints/latest --out merged").expect(0, &["whole update is kept"]);
        assert_eq!(merged.stderr, "");
        assert_same_policy(&project, "run/checkpoints/latest", "merged", &options);
        project.rlvr("merge run/checkpoints/latest --out half --dtype bf16").expect(0, &["rounding errors are"]);
        project.rlvr("verify run").expect(0, &["sealed"]);
    }
}

#[test]
fn a_base_model_trains_on_the_plain_question() {
    let project = Project::new();
    fs::remove_file(project.path("tiny/chat_template.jinja")).unwrap();
    project.train("--set steps=1");
    // "What", " is", and then a token for each of the seven other bytes.
    let mask = &project.episodes("run", 1)[0]["segments"][0]["mask"];
    assert_eq!(mask.as_array().unwrap().iter().position(|sampled| sampled == 1), Some(9));
    project.rlvr("merge run/checkpoints/latest --out merged").expect(0, &[]);
    assert!(!project.path("merged/chat_template.jinja").exists());
}

#[test]
fn the_merged_model_has_the_runs_template_and_every_stop_token() {
    let project = Project::new();
    project.write("tiny/generation_config.json", r#"{"eos_token_id": 0, "temperature": 0.6}"#);
    let template =
        "name = \"tiny\"\ntemplate_args.chat_template = \"{{ strftime_now('%Y') }}: {{ messages[0].content }}\"";
    project.write("run.toml", &CONFIG.replace("name = \"tiny\"", template));
    project.train("--set steps=1 --set model.template_args.strftime_now=2030-01-02");
    project.rlvr("train run.toml --resume").expect(2, &["model.template_args.strftime_now", "2030-01-02"]);
    project.rlvr("merge run/checkpoints/latest --out deep/merged").expect(0, &[]);
    assert!(project.read("deep/merged/chat_template.jinja").contains("strftime_now"));
    let generation = read_json(&project, "deep/merged/generation_config.json");
    assert_eq!((&generation["eos_token_id"], &generation["temperature"]), (&json!([0, 2]), &json!(1.0)));
}

#[test]
fn the_base_is_the_runs_or_the_adapters_or_the_one_given_and_never_another() {
    let project = Project::new();
    project.train("--set steps=1 --set lora.rank=0 --set out=full");
    project.train("--set steps=1 --from full/checkpoints/latest --set out=second");
    project.train("--set steps=1 --set optim.lr=1e-6");
    copy(&project.path("full/checkpoints/latest"), &project.path("lone-full"));
    copy(&project.path("run/checkpoints/latest"), &project.path("lone"));

    fs::remove_dir_all(project.path("full")).unwrap();
    project.rlvr("merge second/checkpoints/latest --out a").expect(0, &[]);
    assert_same_policy(&project, "second/checkpoints/latest", "a", "--set model.name=second/start-checkpoint");
    project.rlvr("merge lone --out b --dtype bf16").expect(0, &["rounding errors are", "--dtype f32 keeps"]);
    project.rlvr("merge lone-full --out c --dtype f16").expect(0, &["to see how much", "--base"]);
    project.rlvr("merge lone-full --out d --dtype f16 --base tiny").expect(0, &["rounding errors are"]);

    fs::rename(project.path("tiny"), project.path("moved")).unwrap();
    project.rlvr("merge lone --out e").expect(2, &["no folder", "--base"]);
    project.rlvr("merge lone --out e --base a").expect(2, &["another base model"]);
    project.rlvr("merge lone --out e --base lab/tiny@v1").expect(2, &["lab/tiny", "not in the cache"]);
    project.rlvr("merge lone --out e --base moved").expect(0, &[]);
}

#[test]
fn a_hub_base_is_taken_at_the_commit_that_the_run_used() {
    let project = Project::new();
    let (repo, commit) = (project.path("hf/hub/models--lab--tiny"), "1".repeat(40));
    copy(&project.path("tiny"), &repo.join("snapshots").join(&commit));
    fs::create_dir(repo.join("refs")).unwrap();
    fs::write(repo.join("refs/main"), &commit).unwrap();
    project.train("--set steps=1 --set model.name=lab/tiny");
    fs::write(repo.join("refs/main"), "2".repeat(40)).unwrap();
    project.rlvr("merge run/checkpoints/latest --out merged").expect(0, &[]);
    assert_same_policy(&project, "run/checkpoints/latest", "merged", "");
    copy(&project.path("run/checkpoints/latest"), &project.path("lone"));
    project.rlvr("merge lone --out from-lone").expect(0, &[]);
    project.rlvr(&format!("merge run/checkpoints/latest --out pinned --base lab/tiny@{commit}")).expect(0, &[]);
}

#[test]
fn a_merge_overwrites_nothing_and_leaves_nothing_half_done() {
    let project = family("qwen2");
    let merge = |out: &str| project.rlvr(&format!("merge adapter --base tiny --out {out}"));
    let names = || Vec::from_iter(fs::read_dir(project.path("")).unwrap().map(|entry| entry.unwrap().file_name()));
    let before = names();
    for (out, why) in [
        ("tiny", "not empty"),
        (".", "not empty"),
        ("run.toml", "file"),
        ("run.toml/x", "file"),
        ("adapter/x", "inside"),
    ] {
        merge(out).expect(2, &[why]);
    }
    project.rlvr("merge nowhere --out merged").expect(2, &["not a checkpoint"]);
    project.rlvr("merge adapter --out merged --dtype int8").expect(2, &["bf16"]);
    let weights = fs::read(project.path("adapter/adapter_model.safetensors")).unwrap();
    fs::write(project.path("adapter/adapter_model.safetensors"), &weights[..weights.len() - 1]).unwrap();
    merge("merged").expect(2, &["not a whole safetensors file"]);
    assert_eq!(names(), before);

    fs::write(project.path("adapter/adapter_model.safetensors"), weights).unwrap();
    fs::create_dir(project.path("merged")).unwrap();
    fs::create_dir(project.path(".merged.rlvr-partial")).unwrap();
    project.write(".merged.rlvr-partial/stale", "");
    let other = fs::File::open(project.path(".merged.rlvr-partial")).unwrap();
    other.lock().unwrap();
    merge("merged").expect(2, &["another merge"]);
    other.unlock().unwrap();
    merge("merged/").expect(0, &[]);
    assert!(!project.path("merged/stale").exists() && !project.path(".merged.rlvr-partial").exists());
    assert_eq!(read_json(&project, "merged/config.json")["dtype"], "float32");
}

#[test]
fn changed_weights_are_refused_wherever_a_checkpoint_is_taken() {
    for (rank, file) in [(4, "adapter_model.safetensors"), (0, "model.safetensors")] {
        let (project, options) = (Project::new(), format!("--set steps=1 --set lora.rank={rank}"));
        project.train(&options);
        let file = project.path("run/checkpoints/latest").join(file);
        let mut bytes = fs::read(&file).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(file, bytes).unwrap();
        let from = format!("train run.toml {options} --set out=next --from");
        for command in ["merge --out merged", "eval run.toml --checkpoint", from.as_str()] {
            project.rlvr(&format!("{command} run/checkpoints/latest")).expect(2, &["do not match the digest"]);
        }
    }
}

/// Merges PEFT's adapter with these fields in its config, and gives the weights.
fn merge_with(project: &Project, fields: &Value) -> (Ran, Option<Vec<u8>>) {
    let original = repository().join("tests/fixtures/families/qwen2/adapter/adapter_config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(original).unwrap()).unwrap();
    config.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    project.write("adapter/adapter_config.json", &config.to_string());
    _ = fs::remove_dir_all(project.path("merged"));
    let ran = project.rlvr("merge adapter --base tiny --out merged");
    (ran, fs::read(project.path("merged/model.safetensors")).ok())
}

#[test]
fn an_adapters_config_means_what_it_does_to_peft() {
    let project = family("qwen2");
    let weights = |fields: &Value| {
        let (ran, weights) = merge_with(&project, fields);
        ran.expect(0, &[]);
        weights.unwrap()
    };
    let plain = weights(&json!({}));
    let all = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];
    let with_head = [all.as_slice(), &["lm_head"]].concat();
    for fields in [
        json!({"target_modules": "all-linear"}),
        json!({"target_modules": r".*\.(self_attn|mlp)\..*_proj"}),
        json!({"target_modules": with_head, "exclude_modules": ["lm_head"]}),
        json!({"fan_in_fan_out": true, "modules_to_save": [], "layers_to_transform": [], "lora_dropout": 0.1}),
    ] {
        assert!(weights(&fields) == plain, "{fields}");
    }
    // The rank is 2 and alpha 3, so the scale is 3 over the root of 2.
    let stabilised = weights(&json!({"use_rslora": true}));
    assert!(stabilised != plain && stabilised == weights(&json!({"lora_alpha": 2.0 * 3.0 / 2f64.sqrt()})));
}

#[test]
fn another_kind_of_adapter_is_refused_by_name() {
    let project = family("qwen2");
    for (name, value) in [
        ("peft_type", json!("IA3")),
        ("use_dora", json!(true)),
        ("rank_pattern", json!({"q_proj": 4})),
        ("alpha_pattern", json!({"q_proj": 4})),
        ("modules_to_save", json!(["lm_head"])),
        ("kasa_config", json!({"beta": 0.1})),
        ("init_lora_weights", json!("pissa")),
        ("layers_to_transform", json!(0)),
        ("target_modules", json!(["embed_tokens"])),
        ("target_modules", json!([])),
    ] {
        merge_with(&project, &json!({name: value})).0.expect(2, &[&format!("`{name}`")]);
    }
    fs::rename(project.path("adapter/adapter_model.safetensors"), project.path("adapter/adapter_model.bin")).unwrap();
    merge_with(&project, &json!({})).0.expect(2, &["is a pickle"]);
}

#[test]
fn an_adapters_own_template_is_not_passed_over_in_silence() {
    let project = family("qwen2");
    project.write("adapter/chat_template.jinja", "{{ messages }}");
    for command in ["merge adapter --base tiny --out merged", "eval run.toml --checkpoint adapter"] {
        project.rlvr(command).expect(0, &["another chat template"]);
    }
}

#[test]
fn the_template_for_tools_reaches_a_full_checkpoint_and_its_merge() {
    let (project, name) = (Project::new(), "additional_chat_templates/tool_use.jinja");
    fs::create_dir(project.path("tiny/additional_chat_templates")).unwrap();
    project.write(&format!("tiny/{name}"), "{{ tools }}");
    project.train("--set steps=1 --set lora.rank=0");
    project.rlvr("merge run/checkpoints/latest --out merged").expect(0, &[]);
    assert_eq!(project.read(&format!("merged/{name}")), "{{ tools }}");
}
