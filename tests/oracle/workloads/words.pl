# Hashes, regular expressions and sorting, until killed.
use strict;
use warnings;

my @words = map { sprintf 'w%x-%d', $_ * 7919 % 4093, $_ % 17 } 1 .. 2000;
while (1) {
    my %count;
    /^w([0-9a-f]+)-/ and $count{$1}++ for @words;
    my $text = join ' ', map { ucfirst } sort { length $a <=> length $b or $a cmp $b } @words;
    $text =~ s/-(\d+)/'+' . ($1 * 2)/ge;
    my @parts = split / /, $text;
}
