// Builds records, groups them by customer, and sums each group.
let orders = [];
for id in 0..30000 {
    let customer = `customer ${id * 7919 % 5003}`;
    orders.push(#{ id: id, customer: customer, cents: id * 31 % 9973, tags: ["new", `shelf ${id % 97}`] });
}
let groups = #{};
for order in orders {
    if !groups.contains(order.customer) { groups[order.customer] = []; }
    groups[order.customer].push(order);
}
let total = 0;
for customer in groups.keys() {
    total += groups[customer].map(|order| order.cents).reduce(|sum, cents| sum + cents, 0);
}
total
