//! The worker for the ibverbs crate, after its loopback example. The crate can only send and
//! receive, and only on port 1.

#[path = "../serve.rs"]
mod serve;

use serve::{LENGTH, Outcome, SIZE, port, scattered, serve};

fn main() -> Outcome {
    let (name, _, gid_index) = port()?;
    let devices = ibverbs::devices()?;
    let context = devices
        .iter()
        .find(|device| {
            device
                .name()
                .is_some_and(|own| own.to_bytes() == name.as_bytes())
        })
        .ok_or("no such device")?
        .open()?;
    let (cq, pd) = (context.create_cq(16, 0)?, context.alloc_pd()?);
    let builder = pd
        .create_qp(&cq, &cq, ibverbs::ibv_qp_type::IBV_QPT_RC)
        .set_gid_index(gid_index)
        .build()?;
    let itself = builder.endpoint();
    let mut qp = builder.handshake(itself)?;
    let (mut region, mut inbox) = (pd.allocate::<u8>(LENGTH)?, pd.allocate::<u8>(SIZE)?);
    let mut completions = [ibverbs::ibv_wc::default(); 2];

    serve(|_, count| {
        for at in scattered(count) {
            // SAFETY: neither buffer is touched until both requests have finished.
            unsafe {
                qp.post_receive(&mut inbox, .., 1)?;
                qp.post_send(&mut region, at..at + SIZE, 2)?;
            }
            let mut unfinished = 2;
            while unfinished > 0 {
                for completion in cq.poll(&mut completions)? {
                    assert!(completion.is_valid());
                    unfinished -= 1;
                }
            }
        }
        Ok(())
    })
}
