//! Connects through async-rdma's own TCP handshake and answers one message: the same bytes in
//! reverse order, with the immediate plus one. It leaves when a second message says so.

use std::{alloc::Layout, env, error::Error};

use async_rdma::{LocalMrReadAccess, LocalMrWriteAccess, MRManageStrategy, RdmaBuilder};

const USAGE: &str = "usage: async-rdma-peer listen|connect ADDRESS DEVICE GID_INDEX LENGTH";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [role, address, device, gid_index, length] = arguments.as_slice() else {
        return Err(USAGE.into());
    };
    let builder = RdmaBuilder::default()
        .set_dev(device)
        .set_gid_index(gid_index.parse()?)
        .set_mr_strategy(MRManageStrategy::Raw)
        .set_raw(true);
    let rdma = match role.as_str() {
        "listen" => builder.listen(address).await?,
        "connect" => builder.connect(address).await?,
        _ => return Err(USAGE.into()),
    };

    let layout = Layout::array::<u8>(length.parse()?)?;
    let (mut message, imm) = rdma.receive_raw_with_imm(layout).await?;
    let imm = imm.ok_or("the message has no immediate")?;
    println!("imm {imm:#010x}, first byte {}", message.as_slice()[0]);
    message.as_mut_slice().reverse();
    rdma.send_raw_with_imm(&message, imm + 1).await?;
    rdma.receive_raw(layout).await?;
    Ok(())
}
