//! Groups, with all ranks in this process.

use flatverbs::*;

use crate::common::*;

pub fn joined<const SIZE: usize>(device: &Device, options: GroupOptions) -> [Group; SIZE] {
    let options = options.host("127.0.0.1");
    let ranks =
        std::array::from_fn(|rank| device.group(rank as u32, SIZE as u32, &options).unwrap());
    let addresses = ranks.each_ref().map(|rank| rank.address().unwrap());
    ranks.iter().for_each(|rank| rank.join(addresses).unwrap());
    ranks
}

#[test]
fn every_rank_hears_from_every_rank() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let ranks = joined::<3>(&device(), GroupOptions::new());
    for (from, group) in (0..).zip(&ranks) {
        for to in 0..3 {
            group
                .connection(to.into())
                .unwrap()
                .send_bytes(&[from, to])
                .post()
                .unwrap();
        }
    }
    for (to, group) in (0..).zip(&ranks) {
        let mut heard = [(); 3].map(|()| {
            group
                .recv(PATIENCE)
                .map(|message| (message.rank, message.data))
                .unwrap()
        });
        heard.sort();
        assert_eq!(heard, [0, 1, 2].map(|from| (from.into(), vec![from, to])));
    }
    ranks[0].close(PATIENCE).unwrap();
}

#[test]
fn options_reach_the_group() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let connection = ConnectionOptions::new().max_message(64);
    let ranks = joined::<3>(
        &device(),
        GroupOptions::new()
            .private_recvs(true)
            .connection(connection),
    );
    ranks[1].connect_all(PATIENCE).unwrap();
    let info = ranks[1].info().unwrap();
    assert_eq!(
        (
            info.rank,
            info.size,
            info.connected,
            info.max_message,
            info.shared_recvs
        ),
        (1, 3, 2, 64, false)
    );
}

#[test]
fn a_group_keeps_the_buffers_of_its_dropped_connections() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let device = device();
    let options = GroupOptions::new()
        .private_recvs(true)
        .connection(ConnectionOptions::new().recv_depth(2));
    let [sender, receiver] = joined(&device, options);
    let (memory, watch) = watched(&pattern(1000));
    let connection = sender.connection(1).unwrap();
    for _ in 0..2 {
        connection.send_bytes(b"filler").wait().unwrap();
    }
    connection
        .send(device.register(memory).unwrap())
        .post()
        .unwrap();
    drop(connection);
    assert!(watch.is_alive());

    let mut buffer = [0; 1000];
    for _ in 0..3 {
        receiver.recv_into(&mut buffer, PATIENCE).unwrap();
    }
    assert_eq!(buffer[..], pattern(1000));
    sender.close(PATIENCE).unwrap();
    assert!(!watch.is_alive());
}

#[test]
fn a_connection_keeps_its_dropped_group_working() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let [first, second] = joined(&device(), GroupOptions::new());
    let connection = first.connection(1).unwrap();
    drop(first);
    connection.send_bytes(b"still here").wait().unwrap();
    assert_eq!(second.recv(PATIENCE).unwrap().data, b"still here");
}

#[test]
fn too_few_addresses_and_unknown_ranks_are_refused() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let group = device()
        .group(0, 2, &GroupOptions::new().host("127.0.0.1"))
        .unwrap();
    assert!(
        group
            .join([group.address().unwrap()])
            .unwrap_err()
            .to_string()
            .contains("address")
    );
    assert!(
        group
            .connection(2)
            .unwrap_err()
            .to_string()
            .contains("rank 2")
    );
}
