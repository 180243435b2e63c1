//! A program with a node inside it, which counts aloud while it leads.
//!
//! Run `hmctl up` and `hmctl kill n54`, then take that node's place:
//!
//! ```sh
//! cargo run --example embedded -- .hm/topology.toml n54 .hm/nodes/n54
//! ```

use std::time::Duration;

use hmnode::{Config, Node};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [topology, name, state_dir] = &arguments[..] else {
        return Err("usage: embedded TOPOLOGY NODE STATE_DIR".into());
    };
    let node = Node::start(Config::new(topology, name, state_dir))?;
    while let Some(mut office) = node.office().await {
        let term = office.term();
        tokio::select! {
            // The `Office` is looked at first, so that no work is done after a pause that has ended it.
            biased;
            end = office.ended() => println!("term {term} is over: {end:?}"),
            () = count(term) => {}
        }
        // Dropping `office` here tells the node that the work has stopped.
    }
    Ok(())
}

async fn count(term: u64) {
    for number in 1.. {
        println!("leading with term {term}: {number}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
