//! Following a real server.

use elasticbuf_harness::{MB, Sql, wait_for};

use crate::Scene;

#[test]
fn it_follows_wanted_limit_across_a_restart_with_an_ordinary_role() {
    let mut scene = Scene::new();
    scene.api.state().set_limit("16Gi");
    scene.write("limit", "16Gi");
    let limit_file = format!("memory_limit_file={}/limit", scene.server.root().display());
    scene.server.settings.push(limit_file);
    let scale = scene.start("--min=64Mi --max=16Gi --delay=1s -U scale");
    scale.wait_for_log("Start a server");

    scene.server.launch();
    scene.server.connect().run("CREATE ROLE scale LOGIN");
    scale.wait_for_log("autosize is off");
    assert!(scene.api.state().asked().is_empty());

    scene.server.settings.extend(["autosize=on", "shared_buffers=32MB"].map(str::to_owned));
    scene.server.restart();
    scale.wait_for_log("lowering the memory limit from 16Gi");
    let admin = &mut scene.server.connect();
    // Other tests use this machine's memory too, so what is wanted can move.
    wait_for("the limit to be the wanted one", || {
        let limit = scene.api.state().limit().to_owned();
        let limit = admin.number(&format!("SELECT pg_size_bytes('{}B')", limit.replace('i', "")));
        let wanted = admin.number("SELECT wanted_limit FROM pg_stat_autosize");
        (wanted * 31 / 32..wanted * 10 / 9 + 8 * MB).contains(&limit).then_some(())
    });
    scale.stop();
}
