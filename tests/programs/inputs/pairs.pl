# Counts which words follow each word.
my %next;
while (<>) {
    my @words = split;
    $next{$words[$_ - 1]}{$words[$_]}++ for 1 .. $#words;
    last if $. == 30000;
}
print scalar(keys %next), "\n";
