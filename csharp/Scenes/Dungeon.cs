using UnityEngine;

/// <summary>The package's Dungeon sample.</summary>
sealed class Dungeon : Game
{
    public override bool HasPackage => true;

    public override void Build(Vector3 place) =>
        new GameObject("Dungeon").AddComponent<UnityBridge.Samples.Dungeon>().transform.position = place;
}
