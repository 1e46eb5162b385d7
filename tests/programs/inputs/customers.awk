# Keeps each order, and sums each customer's.
BEGIN { FS = "," }
{ orders[$1] = $0; cents[$2] += $4 }
END { print length(orders), length(cents) }
